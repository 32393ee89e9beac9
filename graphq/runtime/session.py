"""One way to run a model, whatever its format."""

from collections.abc import Mapping
from functools import partial
from typing import Protocol, TypeAlias

from graphq.errors import InputError
from graphq.ir import Array, Model

Feed: TypeAlias = Mapping[str, Array]


class CannotRun(InputError):
    """The runtime refuses the model, or fails on a sample."""


class Session(Protocol):
    def run(self, feed: Feed) -> dict[str, Array]:
        """Every output by name, in the model's order."""
        ...


def open_session(
    model: Model, *, provider: str | None = None, optimize: bool = True, threads: int = 0
) -> Session:
    """`optimize` lets the runtime fuse nodes, as in a deployment. No `threads` means every core."""
    if model.format == "graphdef":
        from graphq.runtime.tf import NumpySession

        return NumpySession(model)
    from graphq.runtime.declared import open_declared
    from graphq.runtime.onnxruntime import OrtSession

    return open_declared(model, partial(OrtSession, provider=provider, optimize=optimize, threads=threads))
