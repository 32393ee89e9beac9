"""The error of one model's outputs against another's."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from graphq.evaluate.criteria import MAX_HEADROOM_DB, Criterion


@dataclass(frozen=True)
class OutputError:
    name: str
    sqnr_db: float
    max_abs_error: float
    top1_agreement: float | None = None
    """The share of choices that are the same, or of detections that match."""
    kl_divergence: float | None = None
    """The mean over rows, in nats. Only for logits and probabilities."""
    is_discrete: bool = False
    """Labels and the like. Their agreement is the share of equal elements."""
    kind: str = "signal"
    """How it is judged: as signal, scores, language, labels, detections, audio, state, empty or ignored."""
    spread_db: float | None = None
    """The standard error of `sqnr_db` over the batches."""
    spectral_distance_db: float | None = None
    """The mean difference between aligned spectra. Only for audio."""
    headroom_db: float = MAX_HEADROOM_DB
    """By how much its error power may grow before it misses the floor, less the margin for the spread."""
    error_share: float = 0.0
    """Its error power as a share of what the floor allows, with no margin."""
    shortfall: str | None = None
    """How it misses the floor, if it does."""
    perplexity: float | None = None
    float_perplexity: float | None = None
    """Measured for a decoder with a cache, on the tokens of the samples."""

    def held_to(self, criteria: Sequence[Criterion]) -> OutputError:
        if not criteria:
            return self
        worst = max(criteria, key=lambda criterion: criterion.bound)
        return replace(
            self,
            headroom_db=worst.headroom_db,
            error_share=max(criterion.share for criterion in criteria),
            shortfall=f"output {self.name!r} has {worst.finding}" if worst.headroom_db < 0 else None,
        )


@dataclass(frozen=True)
class Comparison:
    """One entry an output, by position or by name."""

    outputs: tuple[OutputError, ...]
    samples: int
    headroom_db: float = MAX_HEADROOM_DB
    """The least of the outputs' and of the user's metric. From 0 up the floor is met."""
    shortfall: str | None = None
    """How the floor is missed, if it is."""

    @property
    def sqnr_db(self) -> float:
        """The SQNR of the worst output: pooling them would let a large one hide a ruined small one.

        Labels, states and ignored outputs count only if there is no other output.
        """
        counted = [x for x in self.outputs if x.kind not in ("labels", "state", "ignored")]
        return min((output.sqnr_db for output in counted or self.outputs), default=math.inf)

    @property
    def is_too_inexact(self) -> bool:
        """Whether it misses the floor in a way that more precision could mend. An empty output is not."""
        return bool(self.shortfall) and all(output.kind != "empty" for output in self.outputs)

    @property
    def worst(self) -> OutputError | None:
        """The output with the least headroom."""
        return min(self.outputs, key=lambda output: output.headroom_db, default=None)

    def __getitem__(self, key: int | str) -> OutputError:
        return self.outputs[key] if isinstance(key, int) else {x.name: x for x in self.outputs}[key]

    def __iter__(self) -> Iterator[OutputError]:
        return iter(self.outputs)

    def __len__(self) -> int:
        return len(self.outputs)
