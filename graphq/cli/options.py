"""The options that several commands share."""

import click

DATA_HELP = "Samples: .npy, .npz, a folder or FILE.py:FUNCTION."

data_option = click.option("--data", required=True, metavar="PATH", help=DATA_HELP)
outputs_option = click.option("--outputs", metavar="A,B", help="The output nodes of a GraphDef.")
provider_option = click.option(
    "--provider", metavar="NAME", help="The ONNX Runtime execution provider, such as cuda."
)
report_option = click.option(
    "--report", metavar="FILE.html", help="Write a page with charts, which needs no network."
)
