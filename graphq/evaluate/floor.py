"""The accuracy that a result must keep."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from graphq.errors import InputError
from graphq.ir import Model


class Defaults(NamedTuple):
    """What holds where the user asks for nothing else."""

    min_sqnr: float
    min_agreement: float
    max_divergence: float
    """The limit for a language model, in nats a token."""
    max_spectral_distance: float
    """The limit for audio, in dB."""


EIGHT_BITS = Defaults(min_sqnr=20, min_agreement=0.95, max_divergence=0.08, max_spectral_distance=2.5)
FOUR_BITS = Defaults(min_sqnr=12, min_agreement=0.85, max_divergence=0.2, max_spectral_distance=5)


def output_names(names: Iterable[str] | str) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)


@dataclass(frozen=True)
class Floor:
    min_sqnr: float | None = None
    """In dB. If given, it holds for every output of numbers, in place of divergence and spectral distance."""
    min_agreement: float | None = None
    """A share. If given, it holds for every output that might be scores."""
    ignored: frozenset[str] = frozenset()
    metric: Callable[[Model], float] | None = None
    """Scores a model, higher being better."""
    max_drop: float | None = None
    defaults: Defaults = EIGHT_BITS

    def __post_init__(self) -> None:
        if (self.metric is None) != (self.max_drop is None):
            raise InputError("metric and max_drop go together")
        if self.max_drop is not None and not 0 <= self.max_drop < math.inf:
            raise InputError(f"max_drop must be a finite number from 0 up, not {self.max_drop}")
        if self.min_sqnr is not None and not math.isfinite(self.min_sqnr):
            raise InputError(f"the least SQNR must be a finite number of dB, not {self.min_sqnr}")
        if self.min_agreement is not None and not 0 <= self.min_agreement <= 1:
            raise InputError(
                f"the least agreement must be a share from 0 to 1, such as 0.98, not {self.min_agreement:g}"
            )

    def for_mode(self, mode: str) -> Floor:
        return replace(self, defaults=FOUR_BITS if mode == "weights4" else EIGHT_BITS)

    @property
    def needs_samples(self) -> bool:
        """Whether the user asked for a figure that only samples can confirm."""
        return self.min_sqnr is not None or self.min_agreement is not None

    @property
    def is_default(self) -> bool:
        """Whether the user asked for no figure of their own."""
        return not self.needs_samples and self.metric is None

    @property
    def sqnr(self) -> float:
        return self.defaults.min_sqnr if self.min_sqnr is None else self.min_sqnr

    @property
    def agreement(self) -> float:
        return self.defaults.min_agreement if self.min_agreement is None else self.min_agreement
