"""What the job does differently for a TensorFlow Lite model."""

from collections import Counter

from graphq.dialects.tflite import tensor_qparams
from graphq.errors import InputError
from graphq.formats.tflite import other_signatures
from graphq.ir import Model
from graphq.plan import Plan, Planner
from graphq.plan.costs import EstimatedCosts
from graphq.plan.tflite_emitter import LiteEmitter
from graphq.plan.tflite_regions import float_operators
from graphq.protos.recipe_pb2 import INT8, INT16, Recipe
from graphq.quantizer.preparation import prepared_for_litert
from graphq.quantizer.report import Result
from graphq.quantizer.stages import Job
from graphq.recipe import Settings
from graphq.runtime.timing import Latency, TimingCache

_MODES = "auto", "static", "dynamic", "weights"


def require_floats(model: Model) -> None:
    if not float_operators(model) and any(tensor_qparams(value) for value in model.graph.all_values()):
        raise InputError(f"{model.path or 'the model'} is all-integer already, where a float model is needed")


def require_lite_mode(mode: str | None) -> None:
    if mode not in (None, *_MODES):
        raise InputError(f"the modes for a TensorFlow Lite model are {', '.join(_MODES)}, not {mode!r}")


def fit_to_litert(recipe: Recipe) -> None:
    """Refuse what LiteRT's kernels do not take, and fill in what they demand."""
    require_lite_mode(Recipe.Mode.Name(recipe.mode).lower())
    if recipe.activations.type == INT16:
        recipe.activations.symmetric = True
    default, *overrides = Settings(recipe).everything
    if any(x.weights.type != INT8 or not x.weights.symmetric for x in (default, *overrides)):
        raise InputError("LiteRT takes only symmetric int8 weights")
    if any(
        x.activations.HasField("type") and x.activations.type != default.activations.type for x in overrides
    ):
        raise InputError(
            "in a TensorFlow Lite model all activations have one type; set it for the whole model"
        )


class LiteJob(Job):
    emitter_type = LiteEmitter

    def _prepare(self) -> Model:
        return prepared_for_litert(self._original, all_integer=self._settings.mode == "static")

    def _costs(self, cache: TimingCache) -> EstimatedCosts:
        """The interpreter has no profiler, so only the whole model is timed."""
        return EstimatedCosts(self._settings.target.spec.speeds)

    def _is_timed(self, planner: Planner, costs: EstimatedCosts | None) -> bool:
        return bool(planner.table and (costs or self._samples))

    def finish(self, plan: Plan, model: Model, latency: Latency | None) -> Result:
        result = super().finish(plan, model, latency)
        warnings = result.report.warnings
        left = Counter(node.op.name for node in float_operators(result.model))
        if left and self._settings.mode == "static":
            warnings.append(
                "The model is not all-integer. These operators stay in float, as they are excluded, have "
                "no integer kernel, meet a mask or lie outside the first subgraph: "
                f"{', '.join(f'{op} ({n})' for op, n in left.items())}."
            )
        if others := other_signatures(model):
            warnings.append(f"Only the first signature was run, and not {', '.join(map(repr, others))}.")
        return result
