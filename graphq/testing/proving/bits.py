"""Terms in z3's theories of IEEE 754 floats and of bit vectors."""

from functools import reduce

import ml_dtypes
import numpy as np

from graphq.ir import Array
from graphq.numerics import integer_range
from graphq.testing.proving.claims import Assignment
from graphq.testing.proving.evaluation import SMOOTH, evaluate
from graphq.testing.proving.solver import MAX_WORK, solve
from graphq.testing.proving.terms import BOOL, NEAREST_LIMIT, Dtype, Term, constant, fold

_ON_ANY_TYPE = {
    "not": "(not {0})",
    "and": "(and {0} {1})",
    "or": "(or {0} {1})",
    "where": "(ite {0} {1} {2})",
}
_ON_FLOATS = {
    "add": "(fp.add RNE {0} {1})",
    "sub": "(fp.sub RNE {0} {1})",
    "mul": "(fp.mul RNE {0} {1})",
    "div": "(fp.div RNE {0} {1})",
    "neg": "(fp.neg {0})",
    "abs": "(fp.abs {0})",
    "max": "(ite (or (fp.isNaN {0}) (fp.gt {0} {1}) (and (fp.eq {0} {1}) (fp.isPositive {0}))) {0} {1})",
    "min": "(ite (or (fp.isNaN {0}) (fp.lt {0} {1}) (and (fp.eq {0} {1}) (fp.isNegative {0}))) {0} {1})",
    "sqrt": "(fp.sqrt RNE {0})",
    "floor": "(fp.roundToIntegral RTN {0})",
    "ceil": "(fp.roundToIntegral RTP {0})",
    "round": "(fp.roundToIntegral RNE {0})",
    "lt": "(fp.lt {0} {1})",
    "eq": "(fp.eq {0} {1})",
    "isnan": "(fp.isNaN {0})",
}
_ON_INTEGERS = {
    "add": "(bvadd {0} {1})",
    "sub": "(bvsub {0} {1})",
    "mul": "(bvmul {0} {1})",
    "div": "(bv{sign}div {0} {1})",
    "neg": "(bvneg {0})",
    "abs": "(ite (bv{sign}lt {0} (bvsub {0} {0})) (bvneg {0}) {0})",
    "max": "(ite (bv{sign}lt {0} {1}) {1} {0})",
    "min": "(ite (bv{sign}lt {0} {1}) {0} {1})",
    "lt": "(bv{sign}lt {0} {1})",
    "eq": "(= {0} {1})",
}


def falsify(goal: Term, max_work: int = MAX_WORK) -> Assignment | None:
    """Values that make the goal false, or None if z3 proves that there are none."""
    script = _Script()
    root = fold(goal, script.define, {})
    found = solve("\n".join([*script.lines, f"(assert (not {root}))"]), max_work)
    if found is None:
        return None
    return {
        term: from_bits(np.array(int(found.get(name, 0)), np.uint64), term.dtype)
        for name, term in script.variables.items()
    }


def from_bits(patterns: Array, dtype: Dtype) -> Array:
    return patterns.astype(f"u{dtype.itemsize}").view(dtype)


def width(dtype: Dtype) -> int:
    return 1 if dtype == BOOL else 8 * dtype.itemsize if dtype.kind == "f" else ml_dtypes.iinfo(dtype).bits


class _Script:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.variables: dict[str, Term] = {}
        self._calls: dict[object, dict[str, list[str]]] = {}

    def define(self, term: Term, args: list[str]) -> str:
        if term.op == "constant":
            return _literal(term)
        if term.op == "variable":
            name = f"v{len(self.variables)}"
            self.variables[name] = term
            self.lines.append(f"(declare-const {name} (_ BitVec {width(term.dtype)}))")
            formula = _reinterpreted(name, term.dtype)
        else:
            formula = self._formula(term, args)
        name = f"t{len(self.lines)}"
        self.lines.append(f"(define-fun {name} () {_sort(term.dtype)} {formula})")
        return name

    def _formula(self, term: Term, args: list[str]) -> str:
        if term.op == "opaque" or term.op in SMOOTH or (term.op == "sum" and term.dtype.kind == "f"):
            return self._uninterpreted(term, args)
        source = term.args[0].dtype
        match term.op:
            case "sum":
                return reduce(_ON_INTEGERS["add"].format, args)
            case "cast":
                return _cast(args[0], source, term.dtype)
            case "nearest":
                return _nearest(args[0], source, term.dtype)
            case "saturate":
                low, high = (_literal(constant(end, source)) for end in integer_range(term.dtype))
                clamped = _clamped(args[0], low, high, f"bv{_sign(source)}lt")
                return _cast(clamped, source, term.dtype)
        formulas = _ON_ANY_TYPE | (_ON_FLOATS if source.kind == "f" else _ON_INTEGERS)
        return formulas[term.op].format(*args, sign=_sign(source))

    def _uninterpreted(self, term: Term, args: list[str]) -> str:
        """All that z3 knows of the function is that equal operands give equal results."""
        name = f"f{len(self.lines)}"
        self.lines.append(f"(declare-const {name} {_sort(term.dtype)})")
        # Spelled out, since z3 is many times slower on floats once there are functions.
        calls = self._calls.setdefault((term.op, term.payload, *(x.dtype for x in (term, *term.args))), {})
        for other, its_args in calls.items():
            equal = " ".join(f"(= {ours} {theirs})" for ours, theirs in zip(args, its_args, strict=True))
            self.lines.append(f"(assert (=> (and true {equal}) (= {name} {other})))")
        calls[name] = args
        return name


def _sign(dtype: Dtype) -> str:
    return "u" if dtype.name.startswith("u") else "s"


def _float_format(dtype: Dtype) -> str:
    limits = np.finfo(dtype)
    return f"{limits.nexp} {limits.nmant + 1}"


def _sort(dtype: Dtype) -> str:
    if dtype.kind == "f":
        return f"(_ FloatingPoint {_float_format(dtype)})"
    return "Bool" if dtype == BOOL else f"(_ BitVec {width(dtype)})"


def _reinterpreted(bits: str, dtype: Dtype) -> str:
    if dtype.kind == "f":
        return f"((_ to_fp {_float_format(dtype)}) {bits})"
    return f"(= {bits} #b1)" if dtype == BOOL else bits


def _literal(term: Term) -> str:
    size = width(term.dtype)
    bits = int(evaluate(term).view(f"u{term.dtype.itemsize}")) % (1 << size)
    return _reinterpreted(f"(_ bv{bits} {size})", term.dtype)


def _clamped(x: str, low: str, high: str, less: str) -> str:
    return f"(ite ({less} {x} {low}) {low} (ite ({less} {high} {x}) {high} {x}))"


def _nearest(x: str, source: Dtype, target: Dtype) -> str:
    wide = np.promote_types(source, np.float32)
    low, high = (_literal(constant(end, wide)) for end in (-NEAREST_LIMIT, NEAREST_LIMIT))
    return f"((_ fp.to_sbv {width(target)}) RNE {_clamped(_cast(x, source, wide), low, high, 'fp.lt')})"


def _cast(x: str, source: Dtype, target: Dtype) -> str:
    if source == target:
        return x
    if source == BOOL:
        return f"(ite {x} {_literal(constant(1, target))} {_literal(constant(0, target))})"
    if target == BOOL:
        return f"(not ({'fp.eq' if source.kind == 'f' else '='} {x} {_literal(constant(0, source))}))"
    if target.kind == "f":
        return f"((_ to_fp{'_unsigned' if _sign(source) == 'u' else ''} {_float_format(target)}) RNE {x})"
    if source.kind == "f":
        return f"((_ fp.to_{_sign(target)}bv {width(target)}) RTZ {x})"
    if (added := width(target) - width(source)) <= 0:
        return f"((_ extract {width(target) - 1} 0) {x})"
    return f"((_ {'zero' if _sign(source) == 'u' else 'sign'}_extend {added}) {x})"
