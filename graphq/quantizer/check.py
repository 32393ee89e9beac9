"""The last step of every mode: run the result as it will be written, and refuse it if it misses the floor."""

import math

from graphq.errors import CheckError
from graphq.evaluate import Comparison, Evaluator, Floor
from graphq.evaluate.generated import likely_inputs
from graphq.evaluate.runner import Runner
from graphq.ir import Model
from graphq.passes.prepare import Inline
from graphq.pipeline import PassManager
from graphq.protos.recipe_pb2 import Target
from graphq.quantizer.report import Report, Result
from graphq.runtime import CannotRun, open_session

_MAX_COMPARED_BYTES = 256 << 20
"""Without samples, a larger float model is run only to see whether a failure is its own."""

_MAX_RUN_BYTES = 1 << 30
"""Without samples, a larger result is not run: that would undo the point of streaming the weights."""

_MAX_SMALL_MODEL_BYTES = 4 << 20
_GENERATED_BATCHES = 3
_SUSPECT_DB = 10
"""Generated inputs are unlike real ones, so only an SQNR this far below the floor is worth a warning."""

_MAX_PERPLEXITY = 1000
"""A small model gets about 100 on real text, and about 10,000 on the ids of another tokenizer."""

_SAMPLE_KINDS = {
    True: "not calibrated on",
    False: "also calibrated on",
    None: "which the statistics may include",
}


class BudgetError(CheckError):
    """No quantized model meets the floor. `closest` is the one that came nearest."""

    def __init__(self, message: str, closest: Result) -> None:
        super().__init__(message)
        self.closest = closest


def inlined(model: Model) -> Model:
    """The model without local functions, which would hide how its outputs are made."""
    return PassManager([Inline()]).run(model) if model.functions else model


def runs_fused(target: Target) -> bool:
    """Whether this machine's ONNX Runtime has the kernels that the target means."""
    from graphq.runtime.onnxruntime import cpu_saturates

    return target.saturates or (target.operators != Target.QDQ and not cpu_saturates())


def check(result: Result, original: Model, evaluator: Evaluator, *, held_out: bool | None) -> None:
    """Fill in the report, and raise a `BudgetError` if the result misses the evaluator's floor.

    `held_out` says whether the evaluator's samples were kept out of calibration; None if that is unknown.
    """
    report = result.report
    if not report.layers:
        cause = (
            "every layer must stay in float"
            if report.float_layers
            else "it has no layer that this mode can quantize"
        )
        report.warnings.append(f"Nothing was quantized, and the layers are as they were: {cause}.")
    try:
        comparison = evaluator.compare(result.model)
    except CannotRun as refusal:
        raise _faulty(str(refusal)) from refusal
    if not evaluator.has_samples:
        report.check = f"not checked: there are no samples{_try_out(result, original, evaluator.floor)}"
    elif not comparison.outputs:
        report.check = f"not checked: {evaluator.skip_reason or 'it runs, but no output holds numbers'}"
    else:
        _describe(report, comparison, held_out)
        if evaluator.floor.min_agreement and all(x.top1_agreement is None for x in comparison):
            report.warnings.append("The least agreement had no effect: no output is a choice or its scores.")
    if evaluator.floor.needs_samples and report.comparison is None:
        raise BudgetError(f"the floor cannot be confirmed; the result was {report.check}", result)
    if comparison.shortfall:
        raise BudgetError(_refusal(report, comparison), result)


def _describe(report: Report, comparison: Comparison, held_out: bool | None) -> None:
    report.comparison, count = comparison, comparison.samples
    report.check = f"checked on {count} batch{'es' if count > 1 else ''}, {_SAMPLE_KINDS[held_out]}"
    perplexity = max(x.float_perplexity or 0 for x in comparison)
    if perplexity > _MAX_PERPLEXITY:
        report.warnings.append(
            f"The float model's perplexity is {perplexity:,.0f}, so the tokenizer may be another model's."
        )
    if count == 1 and (perplexity or report.mode in ("auto", "static")) and held_out is not None:
        report.warnings.append(
            "So few samples give poor ranges and an uncertain check. Give a hundred or so."
        )


def _refusal(report: Report, comparison: Comparison) -> str:
    if any(output.kind == "empty" and output.shortfall == comparison.shortfall for output in comparison):
        return f"the accuracy cannot be confirmed: {comparison.shortfall}"
    layers = f"{len(report.layers)} layer{'' if len(report.layers) == 1 else 's'}"
    return (
        f"the accuracy floor cannot be met. In the closest result, with {layers} quantized, "
        f"{comparison.shortfall}. Try a mode that keeps more precision, or lower the floor with "
        "--min-sqnr, --min-agreement or --ignore-output"
    )


def _try_out(result: Result, original: Model, floor: Floor) -> str:
    """Run the result on generated inputs, and say how that went. It must run if the original does."""
    if result.model.weight_bytes > _MAX_RUN_BYTES:
        return ", and it is too large to try out"
    try:
        runner = Runner(result.model)
    except CannotRun as refusal:
        try:
            open_session(original)
        except CannotRun as earlier:
            return f", and {earlier}"
        raise _faulty(str(refusal)) from refusal
    size, ran = original.weight_bytes, "; it runs on generated inputs"
    unrun = "; it loads, but the model takes none of the inputs that graphq can generate"
    try:
        feeds = likely_inputs(original, _GENERATED_BATCHES if size <= _MAX_SMALL_MODEL_BYTES else 1)
    except CannotRun:
        return unrun
    evaluator = Evaluator(inlined(original), feeds, Floor(ignored=floor.ignored))
    try:
        outputs = list(runner.run_all(feeds, evaluator.comparer.feedback))
    except CannotRun as refusal:
        if evaluator.skip_reason:
            return unrun
        raise _faulty(str(refusal)) from refusal
    del runner  # so that two sessions are never open at once
    if size > _MAX_COMPARED_BYTES or evaluator.skip_reason:
        return ran
    signals = [x for x in evaluator.compare_outputs(outputs) if x.kind in ("signal", "scores", "language")]
    if not (worst := min(signals, key=lambda x: x.sqnr_db, default=None)):
        return ran
    if worst.sqnr_db < floor.sqnr - _SUSPECT_DB:
        finding = "is not finite" if math.isinf(worst.max_abs_error) else "is far from the float model's"
        result.report.warnings.append(
            f"On generated inputs, output {worst.name!r} {finding}. Give --data, so that graphq can check it."
        )
    return f"{ran}, with an SQNR of {worst.sqnr_db:.1f} dB" if math.isfinite(worst.sqnr_db) else ran


def _faulty(reason: str) -> CheckError:
    return CheckError(f"the quantized model is faulty, so it was not written: {reason}")
