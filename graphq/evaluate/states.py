"""States and caches, judged by what they do to the other outputs.

A recurrent state is fed back, and the other outputs are compared again. What a cache gains is read by
the run that computes it, so its error is in that run's other outputs already.
"""

import math
from collections.abc import Iterator

from graphq.evaluate.criteria import Criterion, sqnr_criterion
from graphq.evaluate.floor import Floor
from graphq.evaluate.signals import SignalMeter
from graphq.evaluate.tracing import ancestors, is_layout
from graphq.ir import Model, Node, Value
from graphq.ir.types import is_float

_STATE_ALLOWANCE_DB = 10

_RECURRENT_OPS = ("GRU", "LSTM", "RNN")
_FIRST_STATE_OPERAND = 5


class StateMeter(SignalMeter):
    """A recurrent operator's state need only be finite. Any other might be none, and keeps a low floor."""

    kind = "state"

    def __init__(self, name: str, floor: Floor, value: Value) -> None:
        super().__init__(name, floor)
        self._is_certain = bool(_initial_states(value))

    def criteria(self) -> Iterator[Criterion]:
        if not self._is_certain or math.isinf(self._max_error):
            min_sqnr = min(self.floor.sqnr, self.floor.defaults.min_sqnr) - _STATE_ALLOWANCE_DB
            yield sqnr_criterion(self._noise, min_sqnr)


def find_feedback(model: Model) -> dict[str, str]:
    """For each output that is a recurrent state, the input that takes it on the next run.

    A state has its input's type and depends on it. The first input and output are taken for the signal.
    """
    free = [x for x in model.graph.inputs[1:] if is_float(x.dtype)]
    feedback = {}
    for name, value in list(model.graph.outputs_by_name().items())[1:]:
        alike = [x for x in free if _same_type(x, value)]
        if alike and not _extends_an_input(value):
            sources = _initial_states(value) or ancestors([value])
            if taker := next((x for x in alike if x in sources), None):
                feedback[name] = taker.name
                free.remove(taker)
    return feedback


def find_caches(model: Model, vocabularies: set[int]) -> set[str]:
    """The outputs that extend an input, or are a language model's keys and values, and feed the others."""
    outputs = model.graph.outputs_by_name()
    has_words = any(x.rank == 3 and x.shape and x.shape[-1] in vocabularies for x in outputs.values())
    caches = {
        name: value
        for name, value in outputs.items()
        if is_float(value.dtype) and (_extends_an_input(value) or (has_words and value.rank == 4))
    }
    if not caches:
        return set()
    read = {x.producer for x in ancestors(x for name, x in outputs.items() if name not in caches)}
    return {name for name, x in caches.items() if any(y.producer in read for y in ancestors([x], is_layout))}


def _same_type(a: Value, b: Value) -> bool:
    if a.dtype != b.dtype or a.shape is None or b.shape is None or a.rank != b.rank:
        return False
    return all(
        x == y for x, y in zip(a.shape, b.shape, strict=True) if isinstance(x, int) and isinstance(y, int)
    )


def _initial_states(value: Value) -> set[Value]:
    """What a recurrent operator starts from, if this is its last state."""
    starts = []
    for found in ancestors([value], is_layout):
        node = found.made_by(*_RECURRENT_OPS)
        if node is not None and (index := node.outputs.index(found)):
            starts.append(node.optional_input(_FIRST_STATE_OPERAND + index - 1))
    return ancestors(filter(None, starts), is_layout)


def _extends_an_input(value: Value) -> bool:
    """Whether this is a graph input with more entries along an open axis."""
    node = value.producer
    while node is not None and node.is_op("Cast", "Identity"):
        node = node.input(0).producer
    return node is not None and any(_grows(node, x) for x in node.inputs if x is not None)


def _grows(node: Node, operand: Value) -> bool:
    if (
        operand.producer is not None
        or operand.const is not None
        or not operand.shape
        or len(operand.shape) < 3
    ):
        return False
    if node.is_op("Concat"):
        return not isinstance(operand.shape[node.attrs["axis"]], int)
    return node.op.name.endswith("Attention") and len(operand.shape) > 3
