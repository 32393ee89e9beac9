"""`graphq compare`: what a change to a model has cost and gained."""

from typing import TYPE_CHECKING

import click

from graphq.cli.options import (
    data_option,
    ignore_output_option,
    min_agreement_option,
    min_sqnr_option,
    operators_option,
    outputs_option,
    provider_option,
)

if TYPE_CHECKING:
    from graphq import Data


@click.command()
@click.argument("float_source", metavar="FLOAT")
@click.argument("other_source", metavar="OTHER")
@data_option
@min_sqnr_option
@min_agreement_option
@ignore_output_option
@outputs_option
@provider_option
@operators_option
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def compare(
    float_source: str,
    other_source: str,
    data: "Data",
    outputs: str | None,
    provider: str | None,
    as_json: bool,
    min_sqnr: float | None,
    min_agreement: float | None,
    ignore_outputs: tuple[str, ...],
) -> None:
    """Measure OTHER against FLOAT: each output's error and agreement, the size and the latency."""
    from graphq.cli.findings import comparison_fields, print_comparison
    from graphq.cli.streams import read_model
    from graphq.cli.summary import stored_bytes, to_json
    from graphq.debug.timing import compare_timed
    from graphq.evaluate import Floor
    from graphq.runtime.samples import read_samples
    from graphq.runtime.tf import fed_by

    floor = Floor(min_sqnr, min_agreement, frozenset(ignore_outputs))
    reference, other = read_model(float_source, outputs), read_model(other_source, outputs)
    sizes = stored_bytes(float_source, reference), stored_bytes(other_source, other)
    if reference.format == other.format == "graphdef":
        reference, other = fed_by(reference, data), fed_by(other, data)
    comparison, latency = compare_timed(reference, other, read_samples(data, reference), provider, floor)
    if as_json:
        click.echo(to_json(comparison_fields(comparison, latency, sizes)))
    else:
        print_comparison(comparison, latency, sizes)
