"""The last step of every mode: run the result, and say plainly how it did."""

from graphq.ir import Model
from graphq.quantizer.judge import COLLAPSED_DB, POOR_DB, Judge, output_health_db
from graphq.quantizer.report import Result
from graphq.runtime import CannotRun, open_session
from graphq.runtime.comparison import OutputError

_LARGEST_CHECKED_BYTES = 4 << 30
"""Of the float model, in the modes that never need to run it."""

_LARGEST_LOADED_BYTES = 512 << 20
"""Without samples, loading proves little, and would undo the point of streaming the weights."""

_FEWEST_TELLING_BATCHES = 2

_FOUR_BIT_ALLOWANCE_DB = 8
"""Language models work well at an SQNR that would be a fault with 8 bits."""

_SAMPLE_KINDS = {
    True: "not calibrated on",
    False: "also calibrated on",
    None: "which the statistics may include",
}

_ADVICE = {
    "static": "Set a budget with --min-sqnr, or find the cause with `graphq debug`.",
    "dynamic": "Use the static mode, set a budget with --min-sqnr, or find the cause with `graphq debug`.",
    "eightbit": "Try --mode weights.",
}


def check(result: Result, original: Model, judge: Judge | None, *, held_out: bool | None) -> None:
    """Fill in the report. A result that fails where the original runs is an error.

    `held_out` says whether the judge's samples were kept out of calibration; None if that is unknown.
    """
    report = result.report
    if not report.layers and report.float_layers and report.mode in ("static", "dynamic"):
        report.warnings.append("No layer computes in integers, so the result is no faster.")
    elif not report.layers:
        report.warnings.append("Nothing was quantized: the model has no layer that this mode can take.")
    if judge is None:
        report.check = f"not checked: there are no samples{_loading(result.model, original)}"
        return
    if original.weight_bytes > _LARGEST_CHECKED_BYTES and report.mode in ("weights", "float16"):
        report.check = "not checked: the model is too large to run beside its original"
        return
    if (obstacle := judge.obstacle()) is not None:
        report.check = f"not checked: {obstacle}"
        return
    if not judge.compare(result.model).outputs:
        report.check = "not checked: it runs, but no output holds numbers to compare"
        return
    report.comparison = judge.compare(result.model)
    count = report.comparison.samples
    report.check = f"checked on {count} batch{'es' if count > 1 else ''}, {_SAMPLE_KINDS[held_out]}"
    if not held_out and count < _FEWEST_TELLING_BATCHES and report.mode == "static":
        report.warnings.append(
            "So few samples give poor ranges and an optimistic check. Give a hundred or so."
        )
    allowance = _FOUR_BIT_ALLOWANCE_DB if report.mode == "weights4" else 0
    for output in report.comparison:
        if (health := output_health_db(output) + allowance) < POOR_DB:
            verdict = "ruined" if health < COLLAPSED_DB else "poor"
            advice = _ADVICE.get(report.mode, "Try a mode that keeps more precision.")
            report.warnings.append(
                f"The result is {verdict}: output {output.name!r} {_finding(output)}. {advice}"
            )


def _finding(output: OutputError) -> str:
    if output.is_discrete and output.top1_agreement is not None:
        return f"agrees in {output.top1_agreement:.0%} of its elements"
    return f"has an SQNR of {output.sqnr_db:.1f} dB"


def _loading(model: Model, original: Model) -> str:
    if model.weight_bytes > _LARGEST_LOADED_BYTES or model.format != "onnx":
        return ""
    try:
        open_session(model)
    except CannotRun as refusal:
        try:
            open_session(original)
        except CannotRun as earlier:
            return f", and {earlier}"
        raise CannotRun(f"the quantized model is faulty, so it was not written: {refusal}") from refusal
    return "; it loads in ONNX Runtime"
