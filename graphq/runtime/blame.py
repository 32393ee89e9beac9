"""Passes assume that shapes and types agree. When one trips, ask whether the model is at fault."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from graphq.errors import GraphqError, InputError
from graphq.formats import ModelSource, load
from graphq.runtime.inputs import generate_inputs
from graphq.runtime.session import CannotRun, open_session


@contextmanager
def blaming_invalid_model(source: ModelSource) -> Iterator[None]:
    """An unforeseen error becomes a refusal if the model cannot run either, and otherwise stays a bug."""
    try:
        yield
    except GraphqError:
        raise
    except Exception as error:
        if (reason := _why_it_cannot_run(source)) is None:
            raise
        name = source if isinstance(source, str | os.PathLike) else "the model"
        raise InputError(
            f"{name} seems to be invalid. {reason} (graphq stopped on {type(error).__name__}: {error})"
        ) from error


def _why_it_cannot_run(source: ModelSource) -> str | None:
    with suppress(Exception):  # the first error is the one to report
        model = load(source)
        [feed] = generate_inputs(model, 1)
        try:
            open_session(model, optimize=False).run(feed)
        except CannotRun as refusal:
            return f"On generated inputs, {refusal}"
    return None
