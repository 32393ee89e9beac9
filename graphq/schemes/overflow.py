"""Which values float16 cannot be trusted with."""

from collections.abc import Sequence

import numpy as np

from graphq.calibrate.collection import collect_statistics
from graphq.dialects import Trait, has_trait
from graphq.evaluate.generated import likely_inputs
from graphq.ir import Array, Model, Node, Value
from graphq.layers import LAYER_OPS, layer_of
from graphq.numerics import sqnr
from graphq.runtime import CannotRun, Feed
from graphq.runtime.inputs import generate_inputs

_LARGEST = float(np.finfo(np.float16).max)
_HEADROOM = 4
"""Other data may reach further than the samples did."""

_MIN_PEAK = 2.0**-14
"""Below the least normal float16, digits are lost."""

_MIN_SQNR = 45
_GENERATED_FEEDS = 2
_MAX_BYTES_RUN_UNASKED = 2 << 30

_GROWING = ("CumSum", "Exp", "Pow", "Range", "ReduceProd", "ReduceSum", "ReduceSumSquare")
_BOUNDED = (
    "Cos", "Erf", "GroupNormalization", "HardSigmoid", "InstanceNormalization", "LayerNormalization", "Log",
    "LpNormalization", "RMSNormalization", "Reciprocal", "Sigmoid", "Sign", "Sin", "Softmax", "Tanh",
)  # fmt: skip


def wide_values(model: Model, samples: Sequence[Feed] | None) -> set[Value]:
    """The values that stay float32, and with them the nodes that compute or read them.

    Samples cannot show all: a mask of -3e38 is zero wherever nothing is padded. So whatever descends
    from such a constant, from an integer or from a power is suspect until an operator bounds it.
    """
    values = model.graph.all_values()
    suspects = {
        value
        for value in values
        if value.const and value.dtype == np.float32 and not fits_float16(value.numpy())
    }
    peaks = _peaks(model, samples) if samples is not None else _peaks_without_samples(model)
    for graph in model.graph.graphs():
        for node in graph.nodes:
            if _is_suspect(node, suspects, measured=node.output in peaks if node.outputs else False):
                suspects.update(node.outputs)
    seen = (value for value, peak in peaks.items() if peak * _HEADROOM > _LARGEST or 0 < peak < _MIN_PEAK)
    return suspects.union(seen)


def fits_float16(array: Array) -> bool:
    """Infinity does. An epsilon or a variance that would become zero does not, even among larger ones."""
    with np.errstate(over="ignore"):
        half = array.astype(np.float16)
    return sqnr(array, half) >= _MIN_SQNR and (bool(half.all()) or not (array > 0).all())


def _is_suspect(node: Node, suspects: set[Value], measured: bool) -> bool:
    if not node.outputs or node.output.dtype not in (None, np.dtype(np.float32)) or node.is_op(*_BOUNDED):
        return False
    if node.is_op(*_GROWING) or (node.is_op("Mul") and node.input(0) is node.input(1)):
        return True
    if node.is_op("Cast", "CastLike") and (source := node.input(0).dtype) is not None and source.kind in "iu":
        return source.itemsize > 1  # float16 counts exactly only to 2048
    if node.is_op("ConstantOfShape") and "value" in node.attrs:
        return not fits_float16(node.attrs["value"].numpy())
    if node.is_op("Div") and node.input(1) in suspects and node.input(1).const is None:
        return False  # a normalization
    if measured and node.is_op(*LAYER_OPS) and layer_of(node) is not None:
        return False
    return not suspects.isdisjoint(node.inputs[:1] if has_trait(node.op, Trait.MOVES_DATA) else node.inputs)


def _peaks_without_samples(model: Model) -> dict[Value, float]:
    if model.weight_bytes > _MAX_BYTES_RUN_UNASKED:
        return {}
    try:
        # A large weight may mean a small feature, or else a large result.
        feeds = likely_inputs(model, _GENERATED_FEEDS) + generate_inputs(model, _GENERATED_FEEDS)
        return _peaks(model, feeds)
    except CannotRun:
        return {}


def _peaks(model: Model, samples: Sequence[Feed]) -> dict[Value, float]:
    """The greatest finite magnitude of each float32 value that is fed or computed."""
    model.make_names_unique()
    values = {name: x for name, x in model.values().items() if x.const is None and x.dtype == np.float32}
    seen = collect_statistics(model, samples, values, description="Looking for overflow")
    return {values[name]: max(-x.low, x.high) for name, x in seen.items() if not x.empty}
