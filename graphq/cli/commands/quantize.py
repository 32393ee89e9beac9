"""`graphq quantize`: the main job."""

from typing import Any

import click

from graphq.cli.options import (
    ignore_output_option,
    min_agreement_option,
    min_sqnr_option,
    operators_option,
    optional_data_option,
    outputs_option,
    provider_option,
    report_option,
    scheduler_option,
)


@click.command()
@click.argument("source", metavar="MODEL")
@click.option("-o", "--output", required=True, metavar="OUT", help="Where to write the result.")
@optional_data_option
@click.option(
    "--mode",
    metavar="MODE",
    help="auto (the default), static, dynamic, weights, weights4 or float16. "
    "For a GraphDef: eightbit (the default), weights or weights_rounded.",
)
@click.option(
    "--target",
    metavar="NAME",
    help="onnxruntime (the default), onnxruntime-vnni, onnxruntime-contrib, openvino, tensorrt, qnn, "
    "integer, or a target file. For a .tflite model: litert (the default) or litert-int16.",
)
@click.option("--recipe", metavar="FILE", help="Settings for the model and for its layers.")
@min_sqnr_option
@min_agreement_option
@ignore_output_option
@click.option(
    "--stats", multiple=True, metavar="FILE", help="Take the ranges from `graphq calibrate`. Several merge."
)
@provider_option
@scheduler_option
@operators_option
@click.option("--integer-io", is_flag=True, help="Make the model's inputs and outputs integers too.")
@click.option("--int8-cache", is_flag=True, help="Make a decoder's cache of keys and values int8.")
@outputs_option
@click.option(
    "--input-range",
    nargs=2,
    type=float,
    metavar="MIN MAX",
    help="Make a GraphDef's inputs 8-bit, over this range.",
)
@click.option(
    "--fallback-range",
    nargs=2,
    type=float,
    metavar="MIN MAX",
    help="For a GraphDef's results that have no other range.",
)
@click.option("--save-recipe", metavar="FILE", help="Write a recipe that reproduces this result.")
@report_option
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def quantize(
    source: str,
    output: str,
    outputs: str | None,
    stats: tuple[str, ...],
    save_recipe: str | None,
    report: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Quantize MODEL, check the result against it, and write it to OUT."""
    from graphq.api import quantize as run
    from graphq.cli.streams import model_output, read_model
    from graphq.cli.summary import print_json, print_summary, serialized_bytes, stored_bytes
    from graphq.files import reserve_outputs, write_bytes
    from graphq.formats.models import require_fitting_suffix

    reserve_outputs(save_recipe, report)
    with model_output(output) as write:
        model = read_model(source, outputs)
        require_fitting_suffix(model, output)
        before = stored_bytes(source, model)
        result = run(model, stats=stats or None, **options)
        page = None
        if report:  # before the model is written, which may replace the file that `model` reads
            from graphq.debug.report import quantization_page

            sizes = before, serialized_bytes(result.model)
            page = quantization_page(model, result, output, sizes, options["data"], options["provider"])
        write(result.model)
        if save_recipe:
            write_bytes(save_recipe, result.report.recipe.encode())
        if report and page:
            write_bytes(report, page.encode())
        sizes = before, stored_bytes(output, result.model)
        (print_json if as_json else print_summary)(result.report, output, sizes)
