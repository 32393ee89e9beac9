"""What the job does differently for an NPU, which runs every operator in integers."""

from collections import Counter

from graphq.errors import InputError
from graphq.ir import Model, Node
from graphq.plan import Plan
from graphq.plan.npu import NpuEmitter, data_operators
from graphq.plan.npu_rules import data_operands
from graphq.protos.recipe_pb2 import Recipe
from graphq.quantizer.preparation import prepared_for_npu
from graphq.quantizer.report import Decision, Result
from graphq.quantizer.stages import Job
from graphq.runtime.timing import Latency


def fit_to_npu(recipe: Recipe, *, has_samples: bool, has_statistics: bool) -> None:
    """Refuse what an NPU cannot run. It has no timings, so the auto mode is the static one."""
    if has_statistics or not has_samples:
        instead = ", and not stored statistics" if has_statistics else ""
        raise InputError(f"the target {recipe.target} needs a range for every value: give samples{instead}")
    if recipe.mode not in (Recipe.AUTO, Recipe.STATIC):
        raise InputError(f"the target {recipe.target} takes only the static mode")
    recipe.mode = Recipe.STATIC


class NpuJob(Job):
    emitter_type = NpuEmitter

    def _prepare(self) -> Model:
        return prepared_for_npu(self._original, self._settings)

    def finish(self, plan: Plan, model: Model, latency: Latency | None) -> Result:
        result = super().finish(plan, model, latency)
        report = result.report
        report.notes.append(
            "The result was not run on an NPU: the check simulates its quantizers on the CPU."
        )
        own = {node.label for node in self._model.graph.nodes}
        floats = [
            node
            for node in data_operators(result.model)
            if node.label in own and not self._is_quantized(node)
        ]
        assert isinstance(self._emitter, NpuEmitter)
        quantized = self._emitter.operators(plan.candidates)
        for name in (report.float_layers.keys() & quantized.keys()) - {node.label for node in floats}:
            del report.float_layers[name]
            report.decisions[name] = Decision(quantized[name].scheme.name, "it follows the layer before it")
        if left := Counter(node.op.name for node in floats):
            report.warnings.append(
                "These operators stay in float, so they run in float16 or on the CPU: "
                f"{', '.join(f'{op} ({count})' for op, count in left.items())}."
            )
        inputs = result.model.graph.inputs
        if free := [
            x.name for x in inputs if x.shape is None or not all(isinstance(n, int) for n in x.shape)
        ]:
            report.warnings.append(
                f"An NPU takes only fixed shapes. Fix those of {', '.join(free)} with `graphq edit --shape`."
            )
        return result

    def _is_quantized(self, node: Node) -> bool:
        spec, operands = self._settings.target.spec, data_operands(node).values()
        has_kernel = str(node.op) in (*spec.layer_ops, *spec.quantized_ops)
        return has_kernel and bool(operands) and all(x.made_by("DequantizeLinear") for x in operands)
