"""The calibration loop: running samples through a model, in threads or on a Dask cluster."""

import os
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from graphq.calibrate.observations import Observations
from graphq.calibrate.statistics import Statistics
from graphq.calibrate.watch import Watch
from graphq.ir import Model
from graphq.progress import progress
from graphq.runtime import Feed

_SAMPLES_AT_ONCE = 2
"""Counting uses one core, so another sample runs meanwhile. Each holds all its values in memory."""


def observe(
    model: Model,
    samples: Sequence[Feed],
    watch: Watch,
    *,
    description: str = "Calibrating",
    provider: str | None = None,
    client: Any = None,
) -> Observations:
    """Run each sample once. `client` is a `dask.distributed.Client` or a scheduler's address."""
    if not watch.names:
        return Observations(Statistics(samples=len(samples)))
    if client is not None:
        from graphq.calibrate.cluster import observe_on_cluster

        return observe_on_cluster(client, model, samples, watch, description, provider)

    # The runtime counts a calling thread as one of its own, and here there are several.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    session = watch.open(model, provider, threads=max(cores - _SAMPLES_AT_ONCE + 1, 1))
    by_thread: dict[int, Statistics] = defaultdict(Statistics)
    observations, writing = Observations(), threading.Lock()

    def record(index: int, feed: Feed) -> None:
        rows = watch.record(session, index, feed, by_thread[threading.get_ident()])
        with writing:
            observations.keep_rows(index, rows)

    with ThreadPoolExecutor(_SAMPLES_AT_ONCE) as pool:
        started: deque[Future[None]] = deque()
        for index, feed in enumerate(progress(samples, description)):
            started.append(pool.submit(record, index, feed))
            if len(started) > _SAMPLES_AT_ONCE or index == 0:  # the first is also run at twice its size
                started.popleft().result()
        for future in started:
            future.result()
    observations.statistics = Statistics().merge(*by_thread.values())
    return observations


def collect_statistics(
    model: Model, samples: Sequence[Feed], names: Iterable[str] | None = None, **options: Any
) -> Statistics:
    """Statistics of the named values, or else of every computed value that is known to be a float."""
    if names is None:
        computed = (x for x in model.graph.all_values() if x.const is None and x.dtype is not None)
        names = (x.name for x in computed if "float" in str(x.dtype))
    return observe(model, samples, Watch(list(names)), **options).statistics
