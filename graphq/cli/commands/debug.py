"""`graphq debug`: why a quantized model is wrong, and why it is not faster."""

from typing import Any

import click

from graphq.cli.options import data_option, operators_option, provider_option, report_option
from graphq.errors import InputError


@click.command()
@click.argument("float_source", metavar="FLOAT")
@click.argument("quantized_source", metavar="QUANTIZED")
@data_option
@click.option("--csv", metavar="FILE", help="Write a row for every layer.")
@report_option
@click.option(
    "--save-recipe", metavar="FILE", help="Plan a better model, and write its recipe for `graphq quantize`."
)
@click.option("--target", metavar="NAME", help="Plan the advice for this target, as in `graphq quantize`.")
@click.option(
    "--top", type=click.IntRange(0), default=10, metavar="N", help="Print this many layers (10); 0 for all."
)
@click.option(
    "--layer-samples",
    type=click.IntRange(1),
    metavar="N",
    help="Measure the layers on this many samples (by default 16 at most). The outputs are compared on all.",
)
@provider_option
@operators_option
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def debug(
    float_source: str,
    quantized_source: str,
    csv: str | None,
    report: str | None,
    save_recipe: str | None,
    top: int,
    as_json: bool,
    **options: Any,
) -> None:
    """Find the layers in which QUANTIZED, from any tool, loses accuracy or speed, and name the causes."""
    from graphq.cli import findings as show
    from graphq.cli.streams import read_model
    from graphq.cli.summary import stored_bytes, to_json
    from graphq.debug import diagnose
    from graphq.debug.report import findings_page
    from graphq.files import reserve_outputs, write_bytes

    reserve_outputs(csv, report, save_recipe)
    reference, quantized = read_model(float_source), read_model(quantized_source)
    sizes = stored_bytes(float_source, reference), stored_bytes(quantized_source, quantized)
    findings = diagnose(reference, quantized, **options)
    if not findings.layers and not findings.unpaired:
        raise InputError(
            f"{quantized_source} has no quantized layer. The float model comes first; "
            "to measure any other change, use `graphq compare`"
        )
    page = findings_page(findings, quantized_source, sizes) if report else ""
    recipe = findings.recipe if save_recipe else ""
    contents = show.layers_csv(findings.ranked), page.encode(), recipe.encode()
    for path, content in zip((csv, report, save_recipe), contents, strict=True):
        if path:
            write_bytes(path, content)
    assert findings.comparison is not None and findings.latency is not None
    figures = findings.comparison, findings.latency, sizes
    if as_json:
        click.echo(to_json(show.comparison_fields(*figures) | show.findings_fields(findings)))
    else:
        show.print_comparison(*figures)
        show.print_findings(findings, top)
        if save_recipe or report:
            show.print_advice(findings.advice)
        elif findings.needs_advice:
            click.echo(
                "\n--save-recipe FILE plans a better model, for `graphq quantize FLOAT --recipe FILE`."
            )
