"""One way to run a model, whatever its format."""

from functools import partial

from graphq.ir import Model
from graphq.runtime.base import CannotRun, Feed, Session

__all__ = ["CannotRun", "Feed", "Session", "open_session"]


def open_session(
    model: Model, *, provider: str | None = None, optimize: bool = True, threads: int = 0
) -> Session:
    """`optimize` lets the runtime fuse nodes, as in a deployment. No `threads` means every core."""
    if model.format == "graphdef":
        from graphq.runtime.tf import NumpySession

        return NumpySession(model)
    if model.format == "tflite":
        from graphq.runtime.litert import LiteSession

        return LiteSession(model, provider, optimize, threads)
    from graphq.runtime.declared import open_declared
    from graphq.runtime.onnxruntime import OrtSession

    return open_declared(model, partial(OrtSession, provider=provider, optimize=optimize, threads=threads))
