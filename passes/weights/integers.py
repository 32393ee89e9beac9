"""Weights as integers, while everything else stays float."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphq.calibrate.rows import RowSamples, observe
from graphq.errors import InputError
from graphq.formats.samples import SampleSource
from graphq.formats.samples.arrays import Spool
from graphq.ir import Array, Model
from graphq.passes.prepare import UpgradeOpset
from graphq.passes.weights.base import Shrink, StoredWeight
from graphq.passes.weights.coding import by_channel, in_blocks
from graphq.passes.weights.emitting import StoredCodes
from graphq.passes.weights.finding import Weight, find_weights
from graphq.passes.weights.sensitivity import most_sensitive
from graphq.pipeline import register, run_pass
from graphq.progress import progress
from graphq.runtime import Feed
from graphq.runtime.samples import read_samples

_OPSET_WITH_CHANNELS, _OPSET_WITH_FLOAT16_SCALES, _OPSET_WITH_BLOCKS = 13, 19, 21
_SMALLEST_BLOCK = 16
_ROWS = 4096
_FEWEST_ROWS = 16


class _Choice(NamedTuple):
    report: StoredWeight
    codes: StoredCodes | None = None


@register
@dataclass
class Weights(Shrink):
    """Store the weights of layers and embedding tables as int8, with a scale for each channel. Needs no data.

    Nodes named in `excluded` keep their weights; with `only`, so do all nodes but those named.
    `fold_at_load` writes Cast and Mul for DequantizeLinear, so that a runtime turns the weights back
    into floats as it loads the model: that runs as fast as before, and saves no memory.
    """

    excluded: Collection[str] = ()
    only: Collection[str] | None = None
    fold_at_load: bool = False

    def shrink(self, model: Model) -> list[StoredWeight]:
        if not (weights := self._wanted(model)):
            return []
        in_half = any(weight.floats == np.float16 for weight in weights)
        run_pass(UpgradeOpset(_OPSET_WITH_FLOAT16_SCALES if in_half else _OPSET_WITH_CHANNELS), model)
        spool = Spool()
        choices = [self._choose(x, spool) for x in progress(self._wanted(model), "Quantizing weights")]
        return _install(choices, self.name, fold_at_load=self.fold_at_load)

    def _wanted(self, model: Model) -> list[Weight]:
        weights = find_weights(model, self.excluded)
        if self.only is None:
            return weights
        return [weight for weight in weights if all(node.label in self.only for node in weight.readers)]

    def _choose(self, weight: Weight, spool: Spool) -> _Choice:
        if isinstance(matrix := _matrix_or_obstacle(weight), str):
            return _Choice(weight.left(matrix))
        return _eight_bits(weight, matrix, spool)


@register
@dataclass
class Weights4(Shrink):
    """Store the weights of Gemm, MatMul and embedding tables in 4-bit blocks, and other weights as int8.

    With `data` it scales the inputs that matter most, rounds so that errors cancel, and keeps the
    most sensitive tensors, up to `eight_bit_share` of the elements, at 8 bits. The opset becomes at
    least 21. Nodes named in `excluded` keep their weights.
    """

    data: SampleSource | None = None
    excluded: Collection[str] = ()
    block_size: int = 32
    eight_bit_share: float = 0.125

    def __post_init__(self) -> None:
        if self.block_size < _SMALLEST_BLOCK or self.block_size.bit_count() != 1:
            raise InputError(f"block_size must be a power of two from 16 up, not {self.block_size}")
        if not 0 <= self.eight_bit_share <= 1:
            raise InputError(f"eight_bit_share must be from 0 to 1, not {self.eight_bit_share}")

    def shrink(self, model: Model) -> list[StoredWeight]:
        if not find_weights(model):
            return []
        run_pass(UpgradeOpset(_OPSET_WITH_BLOCKS), model)
        weights, spool = find_weights(model, self.excluded), Spool()
        if self.data is None:
            choices = {x: self._choose(x, None, spool) for x in progress(weights, "Quantizing weights")}
        else:
            choices = self._fit(model, weights, read_samples(self.data, model), spool)
        return _install(choices.values(), self.name)

    def _fit(
        self, model: Model, weights: list[Weight], samples: Sequence[Feed], spool: Spool
    ) -> dict[Weight, _Choice]:
        model.make_names_unique()
        with RowSamples((x for weight in weights for x in weight.products), len(samples), _ROWS) as rows:
            observe(model, samples, [(rows.values, rows.add)], description="Sampling the layers' inputs")
            choices = {x: self._choose(x, rows, spool) for x in progress(weights, "Quantizing weights")}
        rounded = {
            x: codes.decoded for x, (report, codes) in choices.items() if codes and report.storage == "uint4"
        }
        for weight in most_sensitive(model, samples, rounded, self.eight_bit_share):
            choices[weight] = _eight_bits(weight, weight.matrix(), spool, "among the most sensitive")
        return choices

    def _choose(self, weight: Weight, samples: RowSamples | None, spool: Spool) -> _Choice:
        if isinstance(matrix := _matrix_or_obstacle(weight), str):
            return _Choice(weight.left(matrix))
        if not weight.is_matrix:
            return _eight_bits(weight, matrix, spool, "only matrices have a 4-bit kernel")
        if weight.inputs < _SMALLEST_BLOCK:
            return _eight_bits(weight, matrix, spool, "narrower than a block")
        # Codes fitted to some readers' inputs are worse than the nearest ones for any other layer.
        rows = None if weight.others else _input_rows(weight, samples)
        coded = in_blocks(matrix, self.block_size, weight.floats, rows)
        return _Choice(weight.stored_as("uint4"), StoredCodes(weight, coded, spool))


def _matrix_or_obstacle(weight: Weight) -> Array | str:
    if obstacle := weight.obstacle():
        return obstacle
    matrix = weight.matrix()
    return matrix if np.isfinite(matrix).all() else "it holds NaN or infinity"


def _eight_bits(weight: Weight, matrix: Array, spool: Spool, reason: str = "") -> _Choice:
    codes = StoredCodes(weight, by_channel(matrix, weight.floats), spool)
    return _Choice(weight.stored_as("int8", reason), codes)


def _input_rows(weight: Weight, samples: RowSamples | None) -> Array | None:
    """Of every product that reads the weight, if there are enough to go by."""
    found = [rows for layer in weight.products if samples and (rows := samples.of(layer)) is not None]
    return np.concatenate(found) if sum(map(len, found)) >= _FEWEST_ROWS else None


def _install(choices: Collection[_Choice], made_by: str, *, fold_at_load: bool = False) -> list[StoredWeight]:
    for choice in choices:
        if choice.codes is not None:
            choice.codes.install(made_by, fold_at_load=fold_at_load)
    return [choice.report for choice in choices]
