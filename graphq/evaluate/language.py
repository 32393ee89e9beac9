"""A decoder's logits, which are also judged by their perplexity on the samples' own tokens."""

import math
from typing import Any

import numpy as np

from graphq.evaluate.floor import Floor
from graphq.evaluate.scores import ScoreMeter, log_softmax, row_blocks
from graphq.evaluate.signals import Parts
from graphq.ir import Array

TOKENS = "graphq.tokens"
"""Among the outputs of decoding: the ids that were fed, with -1 for padding."""


class LanguageMeter(ScoreMeter):
    def __init__(self, name: str, floor: Floor, parts: Parts, maker: str, vocabularies: set[int]) -> None:
        super().__init__(name, floor, parts, maker, vocabularies)
        self._losses, self._tokens = np.zeros(2), 0

    def add_decoded(self, expected: Array, actual: Array, tokens: Array) -> None:
        """The logits are those of the last tokens. Those of padding mean nothing, and are left out."""
        if expected.shape != actual.shape or expected.ndim != 3 or expected.shape[1] > tokens.shape[1]:
            self.add(expected, actual)
            return
        tokens = tokens[:, -expected.shape[1] :]
        following = np.pad(tokens[:, 1:], ((0, 0), (0, 1)), constant_values=-1)[tokens >= 0]
        if (tokens < 0).any():
            expected, actual = expected[tokens >= 0][None], actual[tokens >= 0][None]
        self.add(expected, actual)
        if following.max(initial=0) < expected.shape[-1]:
            self._losses += [_loss(x, following) for x in (expected, actual)]
            self._tokens += int((following >= 0).sum())

    def _kind(self) -> str:
        """The output counts as language however flat its distributions are, if it could be measured."""
        return "language" if self._rows and math.isfinite(self._max_error) else "signal"

    def figures(self) -> dict[str, Any]:
        figures = super().figures()
        if self._tokens:
            before, after = (math.exp(min(x / self._tokens, 700)) for x in self._losses)
            figures |= {"float_perplexity": before, "perplexity": after}
        return figures


@np.errstate(invalid="ignore", over="ignore")
def _loss(logits: Array, following: Array) -> float:
    total, start = 0.0, 0
    for block in row_blocks(logits):
        ids, start = following[start : start + len(block)], start + len(block)
        total -= float(log_softmax(block)[np.arange(len(block)), ids][ids >= 0].sum())
    return total
