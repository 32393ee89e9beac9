"""Every kind of figure on one scale: error power, as a share of what the floor allows."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

MAX_HEADROOM_DB = 100

_STANDARD_ERRORS = 1.645
"""A one-sided 95% bound."""

_SPREAD_OF_ONE_BATCH = 0.15
"""A lone batch shows no spread, so this relative standard error is assumed."""

_ROWS_OF_A_PREDICTION = 100
"""A rate of changed choices that is predicted from scores weighs as much as this many counted choices."""


class Criterion(NamedTuple):
    share: float
    """The error power, as a share of what the floor allows."""
    bound: float
    """The same with the margin for the spread. The floor is met if this is at most 1."""
    finding: str
    """Completes "output 'y' has ..."."""

    @property
    def headroom_db(self) -> float:
        return max(-MAX_HEADROOM_DB, min(-decibels(self.bound), MAX_HEADROOM_DB))


@dataclass
class Ratio:
    """A sum of errors over a sum of sizes, with one term of each for every batch."""

    errors: list[float] = field(default_factory=list)
    sizes: list[float] = field(default_factory=list)
    _pooled: int = 0

    def add(self, error: float, size: float) -> None:
        self.errors.append(math.inf if math.isnan(error) else error)
        self.sizes.append(size)

    def pool(self) -> None:
        """Make one term of those that came since the last call."""
        if len(self.errors) > self._pooled:
            for terms in (self.errors, self.sizes):
                terms[self._pooled :] = [sum(terms[self._pooled :])]
            self._pooled += 1

    @property
    def value(self) -> float:
        return quotient(sum(self.errors), sum(self.sizes))

    @property
    def spread(self) -> float | None:
        """The standard error, as a share of the value. None if the batches cannot show it."""
        count = len(self.errors)
        if count < 2 or not 0 < self.value < math.inf:
            return None
        residuals = (np.array(self.errors) - self.value * np.array(self.sizes)) / sum(self.errors)
        return math.sqrt(float(residuals @ residuals) * count / (count - 1))

    @property
    def margin(self) -> float:
        """The factor by which the value on other samples may be larger."""
        if (spread := self.spread) is None:
            return 1 + _STANDARD_ERRORS * _SPREAD_OF_ONE_BATCH
        widening = 1 + 1.2 / (len(self.errors) - 1)  # close to Student's t
        return 1 + _STANDARD_ERRORS * widening * spread


def quotient(error: float, size: float) -> float:
    return 0.0 if not error else error / size if 0 < size < math.inf else math.inf


def decibels(power: float) -> float:
    return 10 * math.log10(power) if power else -math.inf


def sqnr_criterion(noise: Ratio, min_sqnr: float, where: str = "") -> Criterion:
    share = noise.value * 10 ** (min(min_sqnr, 1000) / 10)
    figure = f"an SQNR of {-decibels(noise.value):.1f} dB{where}"
    return _with_margin(share, share * noise.margin, figure, f"{min_sqnr:g} dB are needed")


def divergence_criterion(divergence: Ratio, limit: float) -> Criterion:
    share = divergence.value / limit
    figure = f"a KL divergence of {divergence.value:.2g}"
    return _with_margin(share, share * divergence.margin, figure, f"{limit:g} is allowed")


def distance_criterion(distance: Ratio, limit: float) -> Criterion:
    share = (distance.value / limit) ** 2
    figure = f"a spectral distance of {distance.value:.2f} dB"
    return _with_margin(share, share * distance.margin**2, figure, f"{limit:g} dB are allowed")


class Prediction(NamedTuple):
    """The share of choices that change, as the scores behind them suggest."""

    rate: float
    spread: float
    """The standard error, as a share of the rate."""


def agreement_criterion(
    changed: int, count: int, min_agreement: float, prediction: Prediction | None = None
) -> Criterion:
    """The rate of changed choices grows with the error's amplitude, so its square is the power.

    Few choices are judged mostly by the prediction, which one near-tie hardly moves; many by their count.
    """
    counted, allowed = quotient(changed, count), 1 - min_agreement
    if not allowed:
        prediction = None  # no prediction is ever zero
    weight = _ROWS_OF_A_PREDICTION if prediction else 0
    predicted, spread = prediction or (counted, 0.0)
    deviation = math.hypot(weight * predicted * spread, math.sqrt(max(changed - 1, 0)))
    upper = quotient(changed + weight * predicted + deviation, count + weight)
    share, bound = (quotient(rate, allowed) ** 2 if min_agreement else 0.0 for rate in (predicted, upper))
    figure = f"an agreement of {1 - counted:.1%}"
    if counted <= allowed:
        figure += f", which may be {max(1 - upper, 0):.1%} on other samples"
    return Criterion(share, bound, f"{figure}, where {100 * min_agreement:g}% is needed")


def _with_margin(share: float, bound: float, figure: str, limit: str) -> Criterion:
    doubt = ", with too little margin for its spread" if share <= 1 else ""
    return Criterion(share, bound, f"{figure}{doubt}, where {limit}")
