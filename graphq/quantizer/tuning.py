"""Fusions around the integer kernels. They pay on some models and CPUs only, so the result is timed."""

from collections.abc import Callable
from contextlib import suppress

from graphq.errors import GraphqError
from graphq.ir import Model
from graphq.pipeline import PassManager, parse_pipeline
from graphq.quantizer.decoders import ATTENTION_OPSETS
from graphq.runtime.timing import Latency

_MAX_RATIO_WITH_ATTENTION = 0.98
"""A smaller gain is not worth needing a newer runtime."""


def choose_tuning(model: Model, time: Callable[[Model, Model], Latency | None]) -> str:
    """A pipeline that makes the model faster, or none. `time` compares its second model with its first."""
    fusions = {"merge-products": "Split", "fuse-biases": "MatMulInteger"}  # with the operator that each adds
    if _may_fuse_attention(model):
        fusions = {f"upgrade-opset(version={min(ATTENTION_OPSETS)}),fuse-attention": "Attention"} | fusions
    steps, result = list[str](), model
    for pipeline, operator in fusions.items():
        with suppress(GraphqError):  # some operator has no newer form
            fused = tuned(result.copy(), pipeline)
            if _count(fused, operator) > _count(result, operator):
                steps, result = [*steps, pipeline], fused
    latency = time(model, result) if steps else None
    limit = _MAX_RATIO_WITH_ATTENTION if _count(result, "Attention") > _count(model, "Attention") else 1
    return ",".join(steps) if latency is not None and latency.ratio < limit else ""


def tuned(model: Model, pipeline: str) -> Model:
    if pipeline:
        PassManager(parse_pipeline(pipeline)).apply(model)
    return model


def _may_fuse_attention(model: Model) -> bool:
    """ONNX Runtime's kernel refuses an empty batch or sequence, so no input may have a dynamic size."""
    is_fixed = all(
        x.shape is not None and all(isinstance(n, int) for n in x.shape) for x in model.graph.inputs
    )
    return is_fixed and model.opsets.get("", 0) <= max(ATTENTION_OPSETS) and _count(model, "Softmax") > 0


def _count(model: Model, operator: str) -> int:
    return sum(node.is_op(operator) for node in model.graph.all_nodes())
