"""The result of a proof: exactly what it covers, or why there is none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphq.ir import Type
from graphq.numerics import EXACT
from graphq.rewrite import Rule


@dataclass(frozen=True)
class Case:
    """One model on which the rule is proved."""

    opset: int
    inputs: Mapping[str, Type]
    free_constants: Mapping[str, Type]
    """Like the inputs, these may hold any values."""
    fixed: Mapping[str, Type]
    """The constants that the rule reads, and the operands that decide a shape or a position."""
    opaque: Sequence[str]
    """Operators of which the proof uses only that equal operands give equal results."""
    text: str
    """The model in ONNX's text syntax, with the values of its constants."""

    def __str__(self) -> str:
        groups = {"any": {**self.inputs, **self.free_constants}, "fixed": self.fixed}
        listed = (
            f"{kind} {', '.join(f'{x} {name}' for name, x in group.items())}"
            for kind, group in groups.items()
            if group
        )
        return "; ".join([f"opset {self.opset}", *listed])


@dataclass(frozen=True)
class Proof:
    """True in a condition only if `proved`. Then `scope` says for what; if not, `reason` says why."""

    proved: bool
    scope: str = ""
    reason: str = ""
    cases: Sequence[Case] = ()

    def __bool__(self) -> bool:
        return self.proved

    def __str__(self) -> str:
        return f"proved {self.scope}" if self.proved else f"tested, not proved: {self.reason}"

    def __repr__(self) -> str:
        return f"<Proof: {self}>"


def describe(rule: Rule, cases: Sequence[Case], left_out: Counter[str]) -> str:
    if rule.keeps == EXACT:
        sense = "bit for bit but for the sign of zero, for all inputs on which ONNX defines the original"
    elif rule.keeps.steps:
        sense = f"within {rule.keeps} under any rounding, for all finite inputs short of overflow"
    else:
        sense = "in real arithmetic up to rounded coefficients, wherever the original has a real result"
    free = [x for case in cases for x in (*case.inputs.values(), *case.free_constants.values())]
    stored = sum(len(case.free_constants) for case in cases), sum(len(case.fixed) for case in cases)
    facts = [
        f"opsets {_spans(case.opset for case in cases)}",
        _listed(str(x.dtype) for x in free),
        f"ranks {_spans(len(x.shape or ()) for x in free)}" if free else "",
        f"sizes up to {max((int(size or 0) for x in free for size in x.shape or ()), default=1)}",
        "attributes as generated",
        f"{stored[0]} constants free" if stored[0] else "",
        f"{stored[1]} constants, indices or sizes fixed" if stored[1] else "",
        *(f"only tested on {count} that {kind}" for kind, count in left_out.items()),
    ]
    assumed = f", assuming {rule.assumes}" if rule.assumes else ""
    return (
        f"{sense}{assumed}, on {len(cases)} model{'s' * (len(cases) != 1)} ({'; '.join(filter(None, facts))})"
    )


def _spans(numbers: Iterable[int]) -> str:
    """Such as "7 to 13, 18"."""
    given = set(numbers)
    firsts, lasts = (sorted(x for x in given if x + step not in given) for step in (-1, 1))
    return ", ".join(f"{a} to {b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True))


def _listed(items: Iterable[Any]) -> str:
    return ", ".join(map(str, sorted(set(items))))
