"""Fusions around the integer kernels. They pay on some models and CPUs only, so the result is timed."""

from collections.abc import Callable
from contextlib import suppress

from graphq.errors import GraphqError
from graphq.ir import Model
from graphq.pipeline import PassManager, parse_pipeline
from graphq.quantizer.decoders import ATTENTION_OPSETS
from graphq.runtime.timing import Latency

_BIASES = "fuse-biases"

_MAX_RATIO = 0.98
"""A smaller gain is not worth needing a newer runtime, and may be noise."""


def choose_tuning(model: Model, time: Callable[[Model, Model], Latency | None]) -> str:
    """A pipeline that makes the model faster, or none. `time` compares its second model with its first."""
    steps, result = list[str](), model
    for pipeline, operator in ((_attention(model), "Attention"), (_BIASES, "MatMulInteger")):
        with suppress(GraphqError):  # some operator has no newer form
            if pipeline and _count(fused := tuned(result.copy(), pipeline), operator) > _count(
                result, operator
            ):
                steps, result = [*steps, pipeline], fused
    latency = time(model, result) if steps else None
    return ",".join(steps) if latency is not None and latency.ratio <= _MAX_RATIO else ""


def tuned(model: Model, pipeline: str) -> Model:
    if pipeline:
        PassManager(parse_pipeline(pipeline)).apply(model)
    return model


def _attention(model: Model) -> str:
    """A Softmax between two products may be one."""
    nodes = (node for node in model.graph.all_nodes() if node.is_op("Softmax") and not node.output.is_output)
    if model.opsets.get("", 0) > max(ATTENTION_OPSETS) or not any(nodes):
        return ""
    return f"upgrade-opset(version={min(ATTENTION_OPSETS)}),fuse-attention"


def _count(model: Model, operator: str) -> int:
    return sum(node.is_op(operator) for node in model.graph.all_nodes())
