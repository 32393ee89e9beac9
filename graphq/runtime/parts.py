"""Whether a run on part of a feed gives the same part of the results as a run on all of it."""

import numpy as np

from graphq.dialects import Trait, has_trait
from graphq.ir import Array, Model, Node, Op, Value
from graphq.ir.types import is_float
from graphq.numerics.metrics import MASK_MAGNITUDE
from graphq.runtime.session import CannotRun, Feed
from graphq.runtime.taps import open_taps

_MAX_ERROR_POWER = 1e-5
"""50 dB below the values' own spread: far above rounding, and far below what quantization adds."""
_ROUNDING_POWER = 1e-10

_DRAWS = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_WITHOUT_FIXED_LAYOUT = {"Compress", "NonMaxSuppression", "NonZero", "Unique", "ZipMap"}
_CHOICES = ("ArgMax", "ArgMin")


class Witness:
    """Runs a model for values that can be compared element by element. Raises `CannotRun`.

    Those are its outputs, with random draws held still. The scores stand in for a choice, which may
    be equal by chance, and for detections, whose number varies.
    """

    def __init__(self, model: Model) -> None:
        model = model.copy()
        model.make_names_unique()
        for node in model.graph.all_nodes():
            if node.is_op(*_DRAWS):
                _hold_still(node.output)
        if not (values := _comparable(model)):
            raise CannotRun("the model has no result that can be compared")
        self._session = open_taps(model, [value.name for value in values])

    def run(self, feed: Feed) -> list[Array]:
        results = list(self._session.run(feed).values())
        if not all(isinstance(result, np.ndarray | np.generic) for result in results):
            raise CannotRun("the model has a result that is no tensor")
        return results


def agree(expected: Array, actual: Array) -> bool:
    """Whether the elements are the same up to rounding. Axes of size one do not count."""
    if expected.size != actual.size:
        return False
    expected, actual = expected.ravel(), actual.ravel()
    if not is_float(expected.dtype):
        return np.array_equal(expected, actual)
    expected, actual = expected.astype(np.float64), actual.astype(np.float64)
    ordinary = np.abs(expected) < MASK_MAGNITUDE
    if not np.allclose(expected[~ordinary], actual[~ordinary], rtol=1e-3, equal_nan=True):
        return False
    expected, actual = expected[ordinary], actual[ordinary]
    if not expected.size:
        return True
    allowed = _MAX_ERROR_POWER * expected.var() + _ROUNDING_POWER * np.square(expected).mean()
    return bool(np.square(expected - actual).mean() <= allowed)


def _hold_still(draw: Value) -> None:
    graph, dtype = draw.graph, draw.dtype or np.float32
    zeros = graph.add(Op("", "Mul"), [draw, graph.constant(np.zeros((), dtype))])
    halves = graph.add(Op("", "Add"), [zeros.output, graph.constant(np.full((), 0.5, dtype))])
    graph.replace(draw, halves.output, sparing=[zeros])


def _comparable(model: Model) -> list[Value]:
    unsteady: set[Value] = set()
    stand_ins: list[Value] = []
    for node in model.graph.nodes:
        if _is_unsteady(node) or not unsteady.isdisjoint(node.dependencies):
            unsteady.update(node.outputs)
        elif not node.is_op(*_CHOICES):
            continue
        stand_ins += (x for x in node.dependencies if x.producer and x.const is None and is_float(x.dtype))
    return [value for value in dict.fromkeys([*model.graph.outputs, *stand_ins]) if value not in unsteady]


def _is_unsteady(owner: Node) -> bool:
    nodes = [owner, *(node for subgraph in owner.subgraphs for node in subgraph.all_nodes())]
    return any(
        node.op.name in _WITHOUT_FIXED_LAYOUT
        or (has_trait(node.op, Trait.STATEFUL) and not node.is_op(*_DRAWS))
        for node in nodes
    )
