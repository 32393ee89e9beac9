"""What every runtime's session takes, does and raises."""

from collections.abc import Mapping
from typing import Protocol, TypeAlias

from graphq.errors import InputError
from graphq.ir import Array

Feed: TypeAlias = Mapping[str, Array]


class CannotRun(InputError):
    """The runtime refuses the model, or fails on a sample."""


class Session(Protocol):
    def run(self, feed: Feed) -> dict[str, Array]:
        """Every output by name, in the model's order."""
        ...
