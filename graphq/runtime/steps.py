"""The size of one quantization step at a model's output."""

from collections.abc import Iterator

import numpy as np

from graphq.dialects import Trait, attribute, has_trait
from graphq.dialects.qdq import DEQUANTIZE, qparams_of
from graphq.ir import Array, Model, Node, Port, Value
from graphq.runtime.session import Feed, open_session

_KEEP_THE_STEP = {
    "Abs", "AveragePool", "AvgPool", "Cast", "Clip", "Concat", "ConcatV2", "GlobalAveragePool",
    "GlobalMaxPool", "Max", "MaxPool", "Min", "Neg", "Pad", "Relu", "Relu6", "Resize",
}  # fmt: skip

_TF_RANGES = ("Dequantize", "FakeQuantWithMinMaxVars")


def steps_at(model: Model, name: str, shape: tuple[int, ...], feed: Feed) -> Iterator[Array]:
    """The scale of each quantizer that the values of a float output come from. Each broadcasts to `shape`."""
    output = _output(model, name)
    for node in _sources(output):
        if node.op == DEQUANTIZE and (qparams := qparams_of(node)):
            scale = qparams.broadcast(shape)[0] if node.output is output else qparams.scale.max()
            yield np.abs(scale).astype(np.float64)
    if model.format == "graphdef":
        yield from _tf_steps(model.copy(), name, feed)


def _tf_steps(scratch: Model, name: str, feed: Feed) -> Iterator[Array]:
    """TensorFlow finds its ranges as it runs, so they are made the outputs."""

    def step(node: Node, bits: int) -> Array:
        scratch.graph.set_outputs(node.dependencies[1:3], [Port("low"), Port("high")])
        ends = open_session(scratch).run(feed)
        return np.asarray((ends["high"] - ends["low"]).max() / (2**bits - 1))

    for node in list(_sources(_output(scratch, name))):
        if node.is_op(*_TF_RANGES, domain="tf"):
            yield step(node, attribute(node, "num_bits") or 8)
            if wide := node.input(0).made_by("Requantize", domain="tf"):
                yield step(wide, 32)


def _output(model: Model, name: str) -> Value:
    return model.graph.outputs[[port.name for port in model.graph.ports].index(name)]


def _sources(output: Value) -> Iterator[Node]:
    """The nearest nodes upstream that do more than move, select or average values."""
    pending, seen = [output], {output}
    while pending:
        if (node := pending.pop().producer) is None:
            continue
        if node.op.name in _KEEP_THE_STEP or has_trait(node.op, Trait.MOVES_DATA):
            pending += [x for x in node.dependencies if x not in seen]
            seen.update(node.dependencies)
        else:
            yield node
