"""Two models side by side on the same samples: their error, and their latency."""

import time
from collections.abc import Sequence

from graphq.debug.interface import find_interface
from graphq.evaluate import Comparer, Comparison, Floor
from graphq.evaluate.evaluator import by_sample
from graphq.evaluate.interface import Interface
from graphq.evaluate.runner import Runner, open_reference, runs_fused_as_reference
from graphq.evaluate.split import feedback_of, stream_ends
from graphq.formats.samples.language import Language
from graphq.formats.tflite import with_interface_of
from graphq.ir import Model
from graphq.progress import progress
from graphq.quantizer.check import inlined
from graphq.runtime import Feed, open_session
from graphq.runtime.timing import Latency

_MIN_TIMED_RUNS = 5
_MAX_TIMED_RUNS = 1000
_TIMED_SECONDS = 1


class SideBySide:
    def __init__(self, reference: Model, other: Model, provider: str | None = None) -> None:
        other = with_interface_of(other, reference)
        self._reference, self._other, self._provider = inlined(reference), inlined(other), provider
        fused, decodes = runs_fused_as_reference(reference), all(map(Language.of_decoder, (reference, other)))
        self._runners = (
            Runner(self._reference, provider, fused=fused, interface=Interface(), decodes=decodes),
            Runner(self._other, provider, interface=find_interface(other, reference), decodes=decodes),
        )

    def compare(self, samples: Sequence[Feed], floor: Floor | None = None) -> Comparison:
        comparer, (first, second) = Comparer(self._reference, floor, feedback_of(samples)), self._runners
        expected = first.run_all(progress(samples, "Comparing outputs"), comparer.feedback)
        actual = second.run_all(samples, comparer.feedback)
        comparison = comparer.compare(zip(expected, actual, strict=True), stream_ends(samples))
        return by_sample(comparison, comparer, samples)

    def time(self, samples: Sequence[Feed]) -> Latency:
        first, second = self._runners
        reference = open_reference(self._reference, self._provider) if first.is_altered else first.session
        other = open_session(self._other, provider=self._provider) if second.is_altered else second.session
        times: list[tuple[float, float]] = []
        deadline = time.perf_counter() + _TIMED_SECONDS
        for index in range(min(max(len(samples), _MIN_TIMED_RUNS), _MAX_TIMED_RUNS)):
            feed = samples[index % len(samples)]
            encoded, start = second.interface.encode(feed), time.perf_counter()
            reference.run(feed)
            middle = time.perf_counter()
            other.run(encoded)
            end = time.perf_counter()
            times.append((middle - start, end - middle))
            if end > deadline and len(times) >= _MIN_TIMED_RUNS:
                break
        return Latency.of(times)


def compare_timed(
    reference: Model,
    other: Model,
    samples: Sequence[Feed],
    provider: str | None = None,
    floor: Floor | None = None,
) -> tuple[Comparison, Latency]:
    pair = SideBySide(reference, other, provider)
    return pair.compare(samples, floor), pair.time(samples)
