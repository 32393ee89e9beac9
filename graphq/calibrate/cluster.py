"""Calibration on a Dask cluster. Importing this module needs the `dask` extra."""

import io
import math
import tempfile
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from graphq.calibrate.collection import open_watcher
from graphq.calibrate.statistics import Statistics
from graphq.errors import GraphqError, InputError, needing_extra
from graphq.formats.models import load
from graphq.formats.onnx import write_with_side_file
from graphq.ir import Model
from graphq.progress import progress
from graphq.runtime import Feed, Session

with needing_extra("dask"):
    import distributed

_MOST_SHARES = 1024
_SHARES_A_THREAD = 4
"""Enough to even out slow workers, and few enough that merging costs little."""

_CONNECT_SECONDS = 10
_MODEL, _WEIGHTS = "model.onnx", "weights"


def collect_on_cluster(
    client: Any, model: Model, samples: Sequence[Feed], names: list[str], provider: str | None
) -> Statistics:
    """Each share of the samples is a pure task whose result is merged once, however often it ran."""
    with _connected(client) as client, _installed(client, _Tapped(model, names, provider)) as plugin:
        threads = max(sum(client.nthreads().values()), 1)
        size = max(math.ceil(len(samples) / min(threads * _SHARES_A_THREAD, _MOST_SHARES)), 1)
        shares = [samples[start : start + size] for start in range(0, len(samples), size)]
        futures = [client.submit(_collect_share, plugin, share, pure=False) for share in shares]
        finished, statistics = distributed.as_completed(futures, loop=client.loop), Statistics()
        try:
            for _ in progress(shares, "Calibrating"):
                future = next(finished)
                statistics = statistics.merge(future.result())
                future.release()
        except distributed.KilledWorker as error:
            raise GraphqError("workers keep dying on the same samples; they may lack memory") from error
        except distributed.CancelledError as error:
            raise GraphqError(f"the cluster gave up the calibration: {error}") from error
        finally:
            for future in futures:
                future.release()
        return statistics


class _Tapped(distributed.WorkerPlugin):
    """The model. The scheduler hands a plugin to each worker once, also to those that join later."""

    def __init__(self, model: Model, names: list[str], provider: str | None) -> None:
        file, side_file = io.BytesIO(), io.BytesIO()
        write_with_side_file(model, file, side_file, _WEIGHTS)
        self._files = {_MODEL: file.getvalue(), _WEIGHTS: side_file.getvalue()}
        self._names, self._provider = names, provider
        self._session: Session | None = None

    def setup(self, worker: distributed.Worker) -> None:
        self._lock = threading.Lock()

    def session(self) -> Session:
        """Opened by the first task, so that a refusal reaches the caller and the worker stays responsive."""
        with self._lock:
            if self._session is None:
                with tempfile.TemporaryDirectory(prefix="graphq-") as folder:
                    for name, content in self._files.items():
                        Path(folder, name).write_bytes(content)
                    model = load(Path(folder, _MODEL))
                    self._session = open_watcher(model, self._names, self._provider, threads=1)
                self._files = {}
            return self._session


def _collect_share(plugin: str, share: Sequence[Feed]) -> Statistics:
    tapped = distributed.get_worker().plugins[plugin]
    assert isinstance(tapped, _Tapped)
    session, statistics = tapped.session(), Statistics()
    for feed in share:
        statistics.add_sample(session.run(feed))
    return statistics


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
