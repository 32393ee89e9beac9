"""Running candidates against the float model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

from graphq.ir import Array, Model
from graphq.progress import progress
from graphq.runtime import CannotRun, Feed, open_session
from graphq.runtime.comparison import Comparison, OutputError, compare_outputs, open_reference

COLLAPSED_DB = 15
POOR_DB = 20

_MOST_SAMPLES = 16
_MOST_KEPT_BYTES = 128 << 20
_AGREEMENT_OFFSET_DB = 8
"""Labels have no SQNR. With this, one wrong label in five counts as collapsed, and one in sixteen as poor."""


class Judge:
    """Holds the float model's outputs on a few samples, spread evenly over those given."""

    def __init__(
        self,
        reference: Model,
        samples: Sequence[Feed],
        *,
        fused: bool = True,
        provider: str | None = None,
        most: int = _MOST_SAMPLES,
    ) -> None:
        """Without `fused`, quantizers are simulated, so that this CPU's kernels play no part."""
        self._reference, self._fused, self._provider = reference, fused, provider
        self._samples = samples[:: -(-len(samples) // most)]
        self._last: tuple[Model, Comparison] | None = None

    @cached_property
    def _wanted(self) -> list[dict[str, Array]]:
        session = open_reference(self._reference, self._provider)
        wanted, kept_bytes = [], 0
        for feed in progress(self._samples, "Running the float model"):
            wanted.append(session.run(feed))
            kept_bytes += sum(getattr(output, "nbytes", 0) for output in wanted[-1].values())
            if kept_bytes > _MOST_KEPT_BYTES:
                break
        return wanted

    def obstacle(self) -> str | None:
        """Why the float model cannot be run, if it cannot."""
        try:
            return None if self._wanted else "there are no samples"
        except CannotRun as error:
            return str(error)

    def compare(self, model: Model) -> Comparison:
        if self._last is None or self._last[0] is not model:
            self._last = model, self._measure(model)
        return self._last[1]

    def _measure(self, model: Model) -> Comparison:
        wanted = self._wanted  # first, so that two sessions are never open at once
        session = open_session(model, provider=self._provider, optimize=self._fused)
        runs = (session.run(feed) for feed in self._samples[: len(wanted)])
        return compare_outputs(self._reference, zip(wanted, runs, strict=True))


def health_db(comparison: Comparison) -> float:
    """The worst output's SQNR, or for labels what their agreement is worth."""
    return min(map(output_health_db, comparison), default=math.inf)


def output_health_db(output: OutputError) -> float:
    if not output.is_discrete or output.top1_agreement is None:
        return output.sqnr_db
    wrong = 1 - output.top1_agreement
    return _AGREEMENT_OFFSET_DB - 10 * math.log10(wrong) if wrong else math.inf
