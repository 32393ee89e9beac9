"""Calibration on a Dask cluster. Importing this module needs the `dask` extra."""

import inspect
import io
import math
import pickle
import tempfile
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphq.calibrate.observations import Observations
from graphq.calibrate.statistics import Statistics
from graphq.calibrate.watch import Watch
from graphq.dialects import declare
from graphq.dialects.declared import DECLARED
from graphq.dialects.traits import TRAITS
from graphq.errors import GraphqError, InputError, needing_extra
from graphq.formats.models import load
from graphq.formats.onnx import write_with_side_file
from graphq.ir import Array, Model
from graphq.layers import Window
from graphq.progress import progress
from graphq.runtime import Feed, Session
from graphq.runtime.declared import has_declared

with needing_extra("dask"):
    import cloudpickle
    import distributed

_MAX_SHARES = 1024
_SHARES_A_THREAD = 4
"""Enough to even out slow workers, and few enough that merging costs little."""

_CONNECT_SECONDS = 10
_MODEL, _WEIGHTS = "model.onnx", "weights"


def observe_on_cluster(
    client: Any, model: Model, samples: Sequence[Feed], watch: Watch, description: str, provider: str | None
) -> Observations:
    """Each share of the samples is a pure task whose result is merged once, however often it ran."""
    with _connected(client) as client, _installed(client, _Tapped(model, watch, provider)) as plugin:
        threads = max(sum(client.nthreads().values()), 1)
        size = max(math.ceil(len(samples) / min(threads * _SHARES_A_THREAD, _MAX_SHARES)), 1)
        starts = range(0, len(samples), size)
        futures = [
            client.submit(_observe_share, plugin, x, samples[x : x + size], pure=False) for x in starts
        ]
        finished, observations = distributed.as_completed(futures, loop=client.loop), Observations()
        try:
            for _ in progress(starts, description):
                future = next(finished)
                statistics, rows = future.result()
                observations.statistics = observations.statistics.merge(statistics)
                for index, some in rows.items():
                    observations.keep_rows(index, some)
                future.release()
        except distributed.KilledWorker as error:
            raise GraphqError("workers keep dying on the same samples; they may lack memory") from error
        except distributed.CancelledError as error:
            raise GraphqError(f"the cluster gave up the calibration: {error}") from error
        finally:
            for future in futures:
                future.release()
        return observations


class _Tapped(distributed.WorkerPlugin):
    """The model. The scheduler hands a plugin to each worker once, also to those that join later."""

    def __init__(self, model: Model, watch: Watch, provider: str | None) -> None:
        file, side_file = io.BytesIO(), io.BytesIO()
        write_with_side_file(model, file, side_file, _WEIGHTS)
        self._files = {_MODEL: file.getvalue(), _WEIGHTS: side_file.getvalue()}
        self._operators = _pickled_operators() if has_declared(model) else None
        self.watch, self._provider = watch, provider
        self._session: Session | None = None

    def setup(self, worker: distributed.Worker) -> None:
        self._lock = threading.Lock()

    def session(self) -> Session:
        """Opened by the first task, so that a refusal reaches the caller and the worker stays responsive."""
        with self._lock:
            if self._session is None:
                if self._operators is not None:
                    _declare_operators(self._operators)
                with tempfile.TemporaryDirectory(prefix="graphq-") as folder:
                    for name, content in self._files.items():
                        Path(folder, name).write_bytes(content)
                    model = load(Path(folder, _MODEL))
                    self._session = self.watch.open(model, self._provider, threads=1)
                self._files = {}
            return self._session


def _pickled_operators() -> bytes:
    """A file of rules is no module that a worker could import, so its code travels too."""
    for declaration in DECLARED.values():
        module = inspect.getmodule(declaration.function)
        if module is not None and module.__spec__ is None:
            cloudpickle.register_pickle_by_value(module)
    try:
        pickled: bytes = cloudpickle.dumps(
            [(replace(x, generator=None), TRAITS[op]) for op, x in DECLARED.items()]
        )
    except (pickle.PicklingError, TypeError) as error:
        raise GraphqError(f"the declared operators cannot be sent to the workers: {error}") from error
    return pickled


def _declare_operators(pickled: bytes) -> None:
    try:
        operators = pickle.loads(pickled)
    except ImportError as error:
        raise GraphqError(f"every worker needs what the declared operators import: {error}") from error
    for declaration, traits in operators:
        declare(declaration, traits)


def _observe_share(
    plugin: str, start: int, share: Sequence[Feed]
) -> tuple[Statistics, dict[int, dict[Window, Array]]]:
    tapped = distributed.get_worker().plugins[plugin]
    assert isinstance(tapped, _Tapped)
    session, statistics = tapped.session(), Statistics()
    rows = {i: tapped.watch.record(session, i, feed, statistics) for i, feed in enumerate(share, start)}
    return statistics, rows


@contextmanager
def _connected(client: Any) -> Iterator[Any]:
    if not isinstance(client, str):
        yield client
        return
    try:
        connected = distributed.Client(client, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {client}: {error}") from error
    with connected:
        yield connected


@contextmanager
def _installed(client: Any, plugin: _Tapped) -> Iterator[str]:
    name = f"graphq-{uuid.uuid4().hex}"
    try:
        client.register_plugin(plugin, name=name)
        yield name
    except ImportError as error:
        raise GraphqError(f"the scheduler and every worker need graphq installed: {error}") from error
    finally:
        with suppress(OSError, ValueError, KeyError):  # the scheduler, or a worker, may be gone
            client.unregister_worker_plugin(name)
