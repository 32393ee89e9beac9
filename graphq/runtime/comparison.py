"""The error of one model's outputs against another's."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphq.dialects import Trait, has_trait
from graphq.errors import InputError
from graphq.ir import Array, Model, Value
from graphq.numerics import ErrorSum
from graphq.runtime.session import Session, open_session

_FEWEST_WORDS = 1000
"""Scores along a sequence count as a language model's from this many on."""

_HIGHEST_MASK = -9000
"""A mask adds -10000 or less to a score. Real values so low differ between the models, and still count."""

_BLOCK_SIZE = 1 << 16
"""Scores are measured about this many at a time, so that the temporaries stay in the cache."""


@dataclass(frozen=True)
class OutputError:
    name: str
    sqnr_db: float
    max_abs_error: float
    top1_agreement: float | None = None
    """The share of rows whose greatest score is in the same place. Only for logits and probabilities."""
    kl_divergence: float | None = None
    """The mean over rows, in nats. Only for logits and probabilities."""
    is_discrete: bool = False
    """Integers or booleans, such as labels. Their agreement is the share of equal elements."""


@dataclass(frozen=True)
class Comparison:
    """One entry an output, by position or by name."""

    outputs: tuple[OutputError, ...]
    samples: int

    @property
    def sqnr_db(self) -> float:
        """Of the worst output: pooling them would let a large one hide a ruined small one.

        Labels count only if there is no other output.
        """
        outputs = [output for output in self.outputs if not output.is_discrete] or self.outputs
        return min((output.sqnr_db for output in outputs), default=math.inf)

    def __getitem__(self, key: int | str) -> OutputError:
        return self.outputs[key] if isinstance(key, int) else {x.name: x for x in self.outputs}[key]

    def __iter__(self) -> Iterator[OutputError]:
        return iter(self.outputs)

    def __len__(self) -> int:
        return len(self.outputs)


def open_reference(model: Model, provider: str | None = None) -> Session:
    """A reference that holds quantizers runs unfused: this CPU's integer kernels might saturate on it."""
    has_quantizers = any(node.is_op("DequantizeLinear") for node in model.graph.all_nodes())
    return open_session(model, provider=provider, optimize=not has_quantizers)


def compare_outputs(
    reference: Model, pairs: Iterable[tuple[Mapping[str, Array], Mapping[str, Array]]]
) -> Comparison:
    """`pairs` gives the reference's outputs and the other model's, a sample at a time."""
    meters = {name: _Meter(value) for name, value in reference.graph.outputs_by_name().items()}
    samples = 0
    for wanted, got in pairs:
        samples += 1
        for name, meter in meters.items():
            if name not in got:
                raise InputError(f"the other model has no output {name!r}")
            meter.add(wanted[name], got[name])
    return Comparison(tuple(meter.result(name) for name, meter in meters.items() if meter.measured), samples)


class _Meter:
    def __init__(self, value: Value) -> None:
        self._maker = _maker(value)
        self._error = ErrorSum()
        self._rows = self._agreeing = 0
        self._divergence = 0.0
        self._is_discrete = self.measured = False

    def add(self, wanted: Any, got: Any) -> None:
        """Sequences and maps count by the numbers that they hold; text does not count."""
        if isinstance(wanted, dict):
            self._add_array(np.array([*wanted.values()]), np.array([got.get(key, np.nan) for key in wanted]))
        elif isinstance(wanted, list) and len(wanted) != len(got):
            self._add_mismatch()
        elif isinstance(wanted, list):
            for pair in zip(wanted, got, strict=True):
                self.add(*pair)
        elif isinstance(wanted, np.ndarray | np.generic) and wanted.dtype.kind not in "OSU":
            self._add_array(np.asarray(wanted), np.asarray(got))

    def _add_mismatch(self) -> None:
        self.measured = True
        self._error.noise = self._error.largest = math.inf

    def _add_array(self, wanted: Array, got: Array) -> None:
        if wanted.shape != got.shape:
            self._add_mismatch()
            return
        self.measured = True
        if wanted.dtype.kind in "iub":
            self._is_discrete = True
            self._rows += wanted.size
            self._agreeing += int((wanted == got).sum())
        scores = wanted.ndim >= 2 and wanted.shape[-1] > 1 and wanted.dtype.kind == "f" and wanted.size > 0
        words = scores and wanted.ndim == 3 and wanted.shape[-1] >= _FEWEST_WORDS
        logits = scores and self._maker in ("Gemm", "MatMul", "Conv") and (wanted.ndim == 2 or words)
        if logits or (scores and self._maker in ("Softmax", "LogSoftmax")):
            for pair in zip(_row_blocks(wanted), _row_blocks(got), strict=True):
                self._add_scores(*pair)
                # Softmax ignores what a row has in common, and a language model's rows share a lot.
                self._add_error(*pair, centre=logits and words)
        else:
            self._add_error(wanted, got, centre=False)

    def _add_error(self, wanted: Array, got: Array, *, centre: bool) -> None:
        unmasked = _unmasked(wanted, got)
        if centre:
            wanted, got = (_centred(x, unmasked) for x in (wanted, got))
        self._error.add(*(x if unmasked is None else x[unmasked] for x in (wanted, got)))

    def _add_scores(self, wanted: Array, got: Array) -> None:
        if self._maker == "Softmax":
            wanted, got = (np.log(np.maximum(x, 1e-30, dtype=np.float32)) for x in (wanted, got))
        self._rows += len(wanted)
        self._agreeing += int((wanted.argmax(-1) == got.argmax(-1)).sum())
        with np.errstate(invalid="ignore"):
            log_p, log_q = _log_softmax(wanted), _log_softmax(got)
            terms = np.exp(log_p) * (log_p - log_q)
            total = float(terms.sum())
        self._divergence += float(np.nansum(terms)) if math.isnan(total) else total

    def result(self, name: str) -> OutputError:
        agreement = self._agreeing / self._rows if self._rows else None
        divergence = max(self._divergence, 0) / self._rows if self._rows and not self._is_discrete else None
        return OutputError(
            name, self._error.sqnr, self._error.largest, agreement, divergence, self._is_discrete
        )


def _row_blocks(scores: Array) -> list[Array]:
    rows, step = scores.reshape(-1, scores.shape[-1]), max(_BLOCK_SIZE // scores.shape[-1], 1)
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def _unmasked(wanted: Array, got: Array) -> Array | None:
    """All but the masks that both outputs hold, whose power would drown any error. None if there is none."""
    if wanted.dtype.kind != "f" or float(wanted.min(initial=0)) > _HIGHEST_MASK:
        return None
    kept: Array = (wanted > _HIGHEST_MASK) | ~np.isclose(wanted, got, rtol=1e-4)
    return kept


def _centred(scores: Array, unmasked: Array | None) -> Array:
    counted = np.isfinite(scores) if unmasked is None else unmasked
    if counted.all():  # a sum with `where` is several times slower
        return np.asarray(scores - scores.mean(-1, keepdims=True, dtype=np.float32))
    total = scores.sum(-1, keepdims=True, where=counted, dtype=np.float32)
    centred: Array = scores - total / np.maximum(counted.sum(-1, keepdims=True, dtype=np.float32), 1)
    return centred


def _log_softmax(scores: Array) -> Array:
    shifted: Array = scores.astype(np.float32, copy=False) - scores.max(-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(-1, keepdims=True))
    return shifted


def _maker(value: Value) -> str:
    """The operator that computes a value, before any bias, reshaping or pooling."""
    while (node := value.producer) is not None:
        variable = [x for x in node.inputs if x is not None and x.const is None]
        is_bias = node.op.name in ("Add", "AddV2", "BiasAdd") and len(variable) == 1
        passes_on = has_trait(node.op, Trait.MOVES_DATA) or node.is_op("Cast", "GlobalAveragePool")
        if not variable or not (is_bias or passes_on):
            return node.op.name
        value = variable[0]
    return ""
