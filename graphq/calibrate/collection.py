"""Running samples through a model and keeping the statistics of its values."""

import os
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from graphq.calibrate.statistics import Statistics
from graphq.ir import Model
from graphq.progress import progress
from graphq.runtime import CannotRun, Feed, Session
from graphq.runtime.taps import open_taps

_SAMPLES_AT_ONCE = 2
"""Counting uses one core, so another sample runs meanwhile. Each holds all its values in memory."""


def collect_statistics(
    model: Model,
    samples: Sequence[Feed],
    names: Iterable[str] | None = None,
    *,
    provider: str | None = None,
    client: Any = None,
) -> Statistics:
    """Watch the named values, or else every computed value that is known to be a float.

    With `client`, a `dask.distributed.Client` or a scheduler's address, the samples run on that cluster.
    """
    if names is None:
        computed = (x for x in model.graph.all_values() if x.const is None and x.dtype is not None)
        names = (x.name for x in computed if "float" in str(x.dtype))
    if client is not None:
        from graphq.calibrate.cluster import collect_on_cluster

        return collect_on_cluster(client, model, samples, list(names), provider)

    # The runtime counts a calling thread as one of its own, and here there are several.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    session = open_watcher(model, list(names), provider, threads=max(cores - _SAMPLES_AT_ONCE + 1, 1))
    by_thread: dict[int, Statistics] = defaultdict(Statistics)

    def count(feed: Feed) -> None:
        by_thread[threading.get_ident()].add_sample(session.run(feed))

    with ThreadPoolExecutor(_SAMPLES_AT_ONCE) as pool:
        started: deque[Future[None]] = deque()
        for feed in progress(samples, "Calibrating"):
            started.append(pool.submit(count, feed))
            if len(started) > _SAMPLES_AT_ONCE:
                started.popleft().result()
        for future in started:
            future.result()
    return Statistics().merge(*by_thread.values())


def open_watcher(model: Model, names: list[str], provider: str | None, threads: int) -> Session:
    try:
        return open_taps(model, names, provider=provider, optimize=True, threads=threads)
    except CannotRun:  # a fusion may stumble over an inner value that has become an output
        return open_taps(model, names, provider=provider, threads=threads)
