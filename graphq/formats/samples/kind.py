"""What each file in `kinds/` declares: a kind of sample file, and how to read it for a model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

from graphq.formats.samples.arrays import AnyArray, Spool
from graphq.formats.samples.data import Data
from graphq.formats.samples.inputs import Input
from graphq.ir import Model


class Request(NamedTuple):
    data: Data
    model: Model
    inputs: Sequence[Input]
    spool: Spool


FileReader: TypeAlias = Callable[[Path, int], Iterable[Mapping[Input, AnyArray]]]
"""Gives the samples or stacks in one file. Of a long file, it draws the given number of samples."""


@dataclass(frozen=True)
class Kind:
    name: str
    """In the plural, for messages."""
    suffixes: tuple[str, ...]
    open: Callable[[Request], FileReader]
    """Refuses a model or settings that do not suit, before any file is read."""
    max_samples: int
    settings: tuple[str, ...] = ()
    """The fields of `Data` that apply, besides `max_samples`."""
    complete: Callable[[Data, Model], Data] = lambda data, model: data
    """Adds the settings that come with the model, so that a recipe records them too."""
    may_be_labels: bool = False
    """Whether such files are passed over in a folder that holds another kind."""
