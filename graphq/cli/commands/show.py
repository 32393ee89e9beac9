"""`graphq show`: a model as text or as a picture."""

from pathlib import Path

import click

from graphq.cli.options import operators_option, outputs_option
from graphq.errors import InputError


@click.command()
@click.argument("source", metavar="MODEL")
@click.option("-o", "--output", metavar="FILE.svg", help="Draw a picture, with the quantized parts marked.")
@click.option("--around", metavar="NODE", help="Show only the surroundings of this node.")
@click.option(
    "--radius",
    type=click.IntRange(0),
    default=3,
    metavar="N",
    help="With --around: how many edges away to show (3).",
)
@click.option("--passes", metavar="A,B", help="Run these passes first, as `graphq opt` would.")
@click.option("--origins", is_flag=True, help="Say which rule made each new node, and from which nodes.")
@outputs_option
@operators_option
def show(
    source: str,
    output: str | None,
    around: str | None,
    radius: int,
    passes: str | None,
    origins: bool,
    outputs: str | None,
) -> None:
    """Print MODEL as text, or draw it."""
    from graphq.cli import terminal
    from graphq.cli.streams import read_model
    from graphq.debug.picture import to_svg
    from graphq.debug.sketch import find_node, sketch
    from graphq.files import is_stream, reserve_outputs, write_bytes
    from graphq.ir import to_text
    from graphq.ir.printing import node_text
    from graphq.pipeline import PassManager, parse_pipeline

    if output is not None:
        if Path(output).suffix.lower() != ".svg" and not is_stream(output):
            raise InputError(f"the picture is an SVG, so its name must end in .svg, unlike {output}")
        reserve_outputs(output)
    model = read_model(source, outputs)
    if passes:
        model = PassManager(parse_pipeline(passes)).run(model)
    elif origins:
        terminal.warn("--origins shows what passes made; name the passes to run with --passes")
    centre = None if around is None else find_node(model, around)
    if output is not None:
        write_bytes(output, to_svg(sketch(model, centre, radius)))
    elif centre is None:
        click.echo(to_text(model, origins=origins))
    else:
        near = {box.node for box in sketch(model, centre, radius)}
        click.echo("\n".join(node_text(node, origins=origins) for node in centre.graph.nodes if node in near))
