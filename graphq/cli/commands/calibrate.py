"""`graphq calibrate`: collect statistics once, to try recipes on later."""

from typing import TYPE_CHECKING

import click

from graphq.cli.options import data_option, operators_option, provider_option, scheduler_option

if TYPE_CHECKING:
    from graphq import Data


@click.command()
@click.argument("model")
@data_option
@click.option("-o", "--output", required=True, metavar="STATS", help="Where to write the statistics.")
@provider_option
@operators_option
@scheduler_option
def calibrate(model: str, data: "Data", output: str, provider: str | None, client: str | None) -> None:
    """Run samples through MODEL and save the statistics of its activations.

    `graphq quantize MODEL --stats STATS` then needs no samples.
    """
    from graphq.calibrate import save_statistics
    from graphq.cli import terminal
    from graphq.files import is_standard_output, reserve_outputs
    from graphq.quantizer.activations import calibrate_activations

    reserve_outputs(output)
    statistics = calibrate_activations(model, data, provider=provider, client=client)
    save_statistics(statistics, output)
    if not statistics:
        terminal.warn("the model has no layer whose activations can be quantized")
    if odd := [name for name, x in statistics.items() if x.has_nan or x.has_infinity]:
        terminal.warn(f"NaN or infinity was left out of {len(odd)} of the values, first {odd[0]!r}")
    if unseen := [name for name, x in statistics.items() if x.empty]:
        terminal.warn(f"the samples gave no finite data for {len(unseen)} of the values, first {unseen[0]!r}")
    summary = f"{output}: {len(statistics)} values over {statistics.samples} batches"
    click.echo(summary, err=is_standard_output(output))
