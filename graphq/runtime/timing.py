"""Timing models on one core, and remembering the figures for this machine."""

import hashlib
import json
import platform
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import platformdirs

from graphq.files import using_temporary_folder
from graphq.formats.samples.language import Language
from graphq.ir import Model
from graphq.runtime import Feed, Session, open_session
from graphq.runtime.decoding import ANSWER_SHARE, decoding_runs

_CACHE_FILE = "timings-2.sqlite"
"""The number is the version of the format. The file only saves time, and may be deleted."""

_MIN_RUNS, _MAX_RUNS = 3, 300
_KERNEL_SECONDS, _MODEL_SECONDS = 0.03, 0.3

BUSY_MINUTES = 10
"""How long a busy machine's figures are kept: a rerun repeats its choices, and a later run times again."""

_MAX_WAIT, _SPIN_SECONDS = 0.15, 0.05
"""Work that waits for more than this share of its own time may have had to share its core."""

_CONVERSIONS = ("DequantizeLinear", "QuantizeLinear", "ReorderInput", "ReorderOutput", "Transpose")
"""What a layer needs at its ends when it runs alone, and may not need in a model."""


@dataclass(frozen=True)
class Latency:
    """Medians over runs that alternate between two models, so that a busy machine slows both alike."""

    float_seconds: float
    seconds: float
    ratio: float

    @classmethod
    def of(cls, times: Sequence[Sequence[float]]) -> "Latency":
        before = statistics.median(first for first, _ in times)
        ratio = statistics.median(second / max(first, 1e-9) for first, second in times)
        return cls(before, before * ratio, ratio)


@dataclass(frozen=True)
class DecodingLatency(Latency):
    """The latency of one step of decoding, and of the prompt before it."""

    prompt: Latency
    prompt_tokens: int

    def of_both(self) -> Latency:
        """The latency of the prompt and its answer."""
        answer = ANSWER_SHARE * self.prompt_tokens * self.float_seconds
        before = self.prompt.float_seconds + answer
        after = self.prompt.ratio * self.prompt.float_seconds + self.ratio * answer
        return Latency(before, after, after / max(before, 1e-9))


class TimingCache:
    """Figures by what was timed. Where the user's cache folder cannot be written, they last for one job."""

    def __init__(self, model_format: str = "onnx") -> None:
        version = _runtime_version(model_format)
        self._path = platformdirs.user_cache_path("graphq") / _CACHE_FILE
        self._known: dict[str, list[float]] = {}
        self.was_busy = False
        """Whether other programs disturbed some figure that was used."""
        cpu = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
        described = {line for line in cpu if line.startswith(("model name", "flags", "Features", "CPU part"))}
        self._machine = repr((platform.machine(), sorted(described) or platform.node(), version))

    def get(self, key: str, measure: Callable[[], Sequence[float]]) -> list[float]:
        """What is stored under the key, after measuring it if need be."""
        key = hashlib.sha256(f"{self._machine}{key}".encode()).hexdigest()
        if key not in self._known:
            self._known[key] = self._stored(key) or self._measured(key, measure)
        return self._known[key]

    def _measured(self, key: str, measure: Callable[[], Sequence[float]]) -> list[float]:
        new: list[float] = []
        # Measuring also waits for the disk, which a spin does not.
        is_busy = _waits(lambda: new.extend(measure())) and _waits(_spin)
        return self._stored(key, new, time.time() + 60 * BUSY_MINUTES if is_busy else None) or new

    def _stored(self, key: str, new: list[float] | None = None, expiry: float | None = None) -> list[float]:
        """Store new figures, and return those that are stored.

        If another process has stored its figures first, they win.
        """
        with suppress(OSError, sqlite3.Error):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path)) as table, table:
                table.execute("CREATE TABLE IF NOT EXISTS timings (key TEXT PRIMARY KEY, seconds, expiry)")
                if new is not None:
                    table.execute("DELETE FROM timings WHERE expiry < ?", (time.time(),))
                    row = key, json.dumps(new), expiry
                    table.execute("INSERT OR IGNORE INTO timings VALUES (?, ?, ?)", row)
                for text, end in table.execute("SELECT seconds, expiry FROM timings WHERE key = ?", (key,)):
                    if end is None or time.time() <= end:
                        self.was_busy |= end is not None
                        return list(json.loads(text))
        return []


def kernel_seconds(models: Sequence[Model], feed: Feed) -> list[list[float]]:
    """For each model, its nodes' shortest times, without the conversions at its ends."""
    from graphq.runtime.onnxruntime import OrtSession

    with using_temporary_folder(), tempfile.TemporaryDirectory(prefix="graphq-") as folder:
        sessions = [OrtSession(x, threads=1, profile=Path(folder, str(i))) for i, x in enumerate(models)]
        _alternate(sessions, [[feed] * len(sessions)], _KERNEL_SECONDS)
        profiles = [session.end_profile() for session in sessions]
    return [[min(x) for (op, _), x in nodes.items() if op not in _CONVERSIONS] for nodes in profiles]


def latency(reference: Model, other: Model, feeds: Sequence[tuple[Feed, Feed]]) -> Latency:
    """Time the other model against the reference, in CPU time on one thread.

    Each pair of `feeds` holds the reference's feed and the other model's.
    """
    return Latency.of(
        _alternate([open_session(x, threads=1) for x in (reference, other)], feeds, _MODEL_SECONDS)
    )


def decoding_latency(reference: Model, other: Model, whole: Feed) -> tuple[Latency, Latency]:
    """Time two decoders: for the last token of a sample, each on its own cache, and for the others."""
    sessions, runs = [open_session(x, threads=1) for x in (reference, other)], []
    for model, session in zip((reference, other), sessions, strict=True):
        language = Language.of(model)
        assert language is not None
        runs.append([feed for feed, _ in decoding_runs(language, whole, session.run, steps=1)])
    prompt, step = (_alternate(sessions, [x], _MODEL_SECONDS, warm=True) for x in zip(*runs, strict=True))
    return Latency.of(step), Latency.of(prompt)


def _alternate(
    sessions: Sequence[Session], feeds: Sequence[Sequence[Feed]], seconds: float, *, warm: bool = False
) -> list[list[float]]:
    def timed(session: Session, feed: Feed) -> float:
        start = time.thread_time()
        session.run(feed)
        return time.thread_time() - start

    for session, feed in () if warm else zip(sessions, feeds[0], strict=True):
        session.run(feed)  # the first run allocates
    times, spent = list[list[float]](), 0.0
    while len(times) < _MIN_RUNS or (spent < seconds and len(times) < _MAX_RUNS):
        times.append(list(map(timed, sessions, feeds[len(times) % len(feeds)])))
        spent += sum(times[-1])
    return times


def _waits(work: Callable[[], object]) -> bool:
    start, cpu_start = time.perf_counter(), time.thread_time()
    work()
    return time.perf_counter() - start > (1 + _MAX_WAIT) * (time.thread_time() - cpu_start)


def _spin() -> None:
    end = time.perf_counter() + _SPIN_SECONDS
    while time.perf_counter() < end:
        pass


def _runtime_version(model_format: str) -> str:
    return str(import_module("ai_edge_litert" if model_format == "tflite" else "onnxruntime").__version__)
