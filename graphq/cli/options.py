"""The options that several commands share."""

import click

from graphq.cli.data_options import data_options


def _run_files(context: click.Context, option: click.Parameter, paths: tuple[str, ...]) -> None:
    if paths:
        from graphq.cli.rule_files import blaming_user_code, read_rules

        with blaming_user_code():
            read_rules(paths)


operators_option = click.option(
    "--rules",
    multiple=True,
    metavar="FILE.py",
    callback=_run_files,
    expose_value=False,
    help="Load the operators that a file declares. Only `graphq opt` applies its rules.",
)
data_option = data_options(required=True)
optional_data_option = data_options(required=False)
outputs_option = click.option("--outputs", metavar="A,B", help="The output nodes of a GraphDef.")
provider_option = click.option(
    "--provider", metavar="NAME", help="The ONNX Runtime execution provider, such as cuda."
)
report_option = click.option(
    "--report", metavar="FILE.html", help="Write a page with charts, which needs no network."
)
scheduler_option = click.option(
    "--scheduler", "client", metavar="ADDRESS", help="Calibrate on this Dask cluster (the dask extra)."
)
min_sqnr_option = click.option(
    "--min-sqnr", type=float, metavar="DB", help="The least SQNR of every output. By default 20 for a signal."
)
min_agreement_option = click.option(
    "--min-agreement",
    type=float,
    metavar="SHARE",
    help="The least share of choices that must stay the same. By default 0.95.",
)
ignore_output_option = click.option(
    "--ignore-output",
    "ignore_outputs",
    multiple=True,
    metavar="NAME",
    help="Exempt this output from the accuracy floor. May be repeated.",
)
