"""Two models side by side on the same samples: error and latency from one run."""

import statistics
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from graphq.debug.interface import FloatInterface
from graphq.ir import Array, Model
from graphq.progress import progress
from graphq.runtime import Feed, open_session
from graphq.runtime.comparison import Comparison, compare_outputs, open_reference

_FEWEST_TIMED_RUNS = 5
_MOST_TIMED_RUNS = 1000


@dataclass(frozen=True)
class Latency:
    """Medians over runs that alternate between the models, so that a busy machine slows both alike."""

    float_seconds: float
    seconds: float
    ratio: float


def compare_timed(
    reference: Model, other: Model, samples: Sequence[Feed], provider: str | None = None
) -> tuple[Comparison, Latency]:
    sessions = open_reference(reference, provider), open_session(other, provider=provider)
    interface = FloatInterface(other, reference)
    times: deque[tuple[float, float]] = deque(maxlen=_MOST_TIMED_RUNS)

    def run(feed: Feed) -> tuple[dict[str, Array], dict[str, Array]]:
        encoded, start = interface.encode(feed), time.perf_counter()
        wanted, middle = sessions[0].run(feed), time.perf_counter()
        got, end = sessions[1].run(encoded), time.perf_counter()
        times.append((middle - start, end - middle))
        return wanted, interface.decode(got)

    pairs: Iterator[tuple[dict[str, Array], dict[str, Array]]] = map(
        run, progress(samples, "Comparing outputs")
    )
    comparison = compare_outputs(reference, pairs)
    while len(times) < _FEWEST_TIMED_RUNS:
        run(samples[0])
    before, after = zip(*times, strict=True)
    ratio = statistics.median(second / first for first, second in times)
    return comparison, Latency(statistics.median(before), statistics.median(after), ratio)
