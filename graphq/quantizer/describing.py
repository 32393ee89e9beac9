"""A plan in words for the report, and as a recipe that repeats it."""

from collections.abc import Iterator, Mapping, Sequence

from google.protobuf import text_format

from graphq.formats.text_protos import VERSION
from graphq.ir import Model
from graphq.passes.qdq import saturating_layers
from graphq.plan import Emitter, Plan
from graphq.plan.selection import Selection, has_integer_weight
from graphq.protos.recipe_pb2 import Override, Recipe
from graphq.quantizer.report import Decision, Report
from graphq.recipe import Settings, load_recipe
from graphq.schemes.ranges import result_maker


def describe(
    model: Model,
    selection: Selection,
    plan: Plan,
    emitter: Emitter,
    settings: Settings,
    equalized: Sequence[str],
) -> Report:
    """`model` is the prepared one."""
    report = Report(settings.mode, settings.target.name, emitter.treatments(plan.quantized))
    report.decisions = {name: Decision("float", str(reason)) for name, reason in selection.skipped.items()}
    for candidate, reason in zip(plan.candidates, plan.reasons, strict=True):
        report.decisions |= {
            x.name: Decision(candidate.scheme.name, str(reason)) for x in candidate.group.layers
        }
    report.float_layers = {name: x.reason for name, x in report.decisions.items() if x.scheme == "float"}
    for name in report.layers.keys() & equalized:
        report.layers[name] += ("channels equalized",)
    given = (node.label for node in model.graph.all_nodes() if has_integer_weight(node))
    report.layers |= dict.fromkeys(given, ("the model's own ranges",))
    report.recipe = recipe_text(settings.recipe, emitter.pins(plan.candidates))
    report.warnings += _warnings(model, emitter.tensors(plan.candidates), settings)
    if settings.recipe.tuning:
        report.notes.append(f"Tuned for speed with {settings.recipe.tuning}.")
    integers = (x.scheme for x in plan.candidates if x.scheme.computes_in_integers and not x.scheme.for_npu)
    if any(scheme.opset(model, settings) > 13 for scheme in integers):
        report.notes.append("ONNX Runtime has no 16-bit kernels, so those layers run slowly in it.")
    return report


def recipe_text(recipe: Recipe, pins: Sequence[Override]) -> str:
    """Choices are written out. Ranges and scales follow from the samples again."""
    written = load_recipe(recipe)
    written.version = VERSION
    if not written.tuning:
        written.ClearField("tuning")  # with every layer pinned, nothing is timed
    # Only the last of equal lines stays, so a saved recipe that is run and saved again does not grow.
    lines = reversed(dict.fromkeys(reversed([f"{recipe_line(x)}\n" for x in (*written.layers, *pins)])))
    del written.layers[:]
    return text_format.MessageToString(written, as_utf8=True) + "".join(lines)


def recipe_line(override: Override) -> str:
    return f"layers {{ {text_format.MessageToString(override, as_one_line=True, as_utf8=True)} }}"


def _warnings(model: Model, tensors: Mapping[str, object], settings: Settings) -> Iterator[str]:
    values = model.values()
    makers = [node for name in tensors if (node := result_maker(values[name]))]
    for override in settings.recipe.layers:
        if override.HasField("result_range") and not any(settings.matches(override, node) for node in makers):
            named = ", ".join([*override.op_type, *override.name]) or "every node"
            yield f"The recipe's result_range for {named} has no effect: no such result is quantized."
    if settings.target.spec.saturates and (at_risk := saturating_layers(model)):
        yield (
            f"{len(at_risk)} of the model's own quantized weights, first that of {at_risk[0].label}, "
            "can saturate on x86 CPUs without VNNI. The pass avoid-saturation stores the same values "
            "as uint8, which is safe but slower. The onnxruntime and integer targets apply it; "
            "--target onnxruntime-vnni keeps int8."
        )
