"""States and caches, judged by what they do to the other outputs.

A recurrent state is fed back, and the other outputs are compared again. What a cache gains is read by
the run that computes it, so its error is in that run's other outputs already.
"""

import math
from collections.abc import Iterator

from graphq.dialects.ancestry import ancestors, is_layout
from graphq.evaluate.criteria import Criterion, sqnr_criterion
from graphq.evaluate.floor import Floor
from graphq.evaluate.signals import SignalMeter
from graphq.ir import Model, Value
from graphq.ir.types import is_float
from graphq.runtime.states import extends_an_input, initial_states

_STATE_MARGIN_DB = 10


class StateMeter(SignalMeter):
    """A recurrent operator's state need only be finite. Any other might be none, and keeps a low floor."""

    kind = "state"

    def __init__(self, name: str, floor: Floor, value: Value) -> None:
        super().__init__(name, floor)
        self._is_certain = bool(initial_states(value))

    def criteria(self) -> Iterator[Criterion]:
        if not self._is_certain or math.isinf(self._max_error):
            min_sqnr = min(self.floor.sqnr, self.floor.defaults.min_sqnr) - _STATE_MARGIN_DB
            yield sqnr_criterion(self._noise, min_sqnr)


def find_caches(model: Model, vocabularies: set[int]) -> set[str]:
    """The outputs that extend an input, or are a language model's keys and values, and feed the others."""
    outputs = model.graph.outputs_by_name()
    has_words = any(x.rank == 3 and x.shape and x.shape[-1] in vocabularies for x in outputs.values())
    caches = {
        name: value
        for name, value in outputs.items()
        if is_float(value.dtype) and (extends_an_input(value) or (has_words and value.rank == 4))
    }
    if not caches:
        return set()
    read = {x.producer for x in ancestors(x for name, x in outputs.items() if name not in caches)}
    return {name for name, x in caches.items() if any(y.producer in read for y in ancestors([x], is_layout))}
