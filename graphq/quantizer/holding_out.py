"""Keeping some samples out of calibration, so that the check is not flattered."""

from collections.abc import Sequence
from typing import Any

from graphq.errors import InputError
from graphq.protos.recipe_pb2 import Recipe
from graphq.runtime import Feed

_FEWEST_SAMPLES_TO_HOLD_OUT = 16
"""With fewer, the ranges need every one of them."""


def split_samples(
    samples: Sequence[Feed], recipe: Recipe, *, must_hold_out: bool
) -> tuple[Sequence[Feed], Sequence[Feed]]:
    """Those to calibrate on, and those to check on. The recipe gains the split, so that it can repeat it."""
    count = len(samples)
    if not recipe.HasField("hold_out_every"):
        if count >= _FEWEST_SAMPLES_TO_HOLD_OUT:
            recipe.hold_out_every = max(8, count // 16)
        else:
            recipe.hold_out_every = min(4, count) if must_hold_out and count > 1 else 0
    every = recipe.hold_out_every
    if every == 1:
        raise InputError("the recipe's hold_out_every of 1 leaves no sample to calibrate on")
    held_out = samples[every - 1 :: every] if every else ()
    if must_hold_out and not held_out:
        raise InputError(
            "a budget is confirmed on samples kept out of calibration, and there is none to keep out"
        )
    return _Selection(samples, [i for i in range(count) if not every or (i + 1) % every]), held_out


class _Selection(Sequence[Feed]):
    """Some of the samples, read only when they are needed."""

    def __init__(self, samples: Sequence[Feed], positions: Sequence[int]) -> None:
        self._samples, self._positions = samples, positions

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: Any) -> Any:
        found = self._positions[index]
        return _Selection(self._samples, found) if isinstance(index, slice) else self._samples[found]
