"""The opsets and the types that a rule claims, which are all that its pattern and `opset=` admit."""

from collections.abc import Iterator, Sequence
from functools import cache

import onnx

from graphq.dialects.onnx import schema
from graphq.ir import Op, Port, Type
from graphq.rewrite import Rule
from graphq.rewrite.patterns import Call, Quantizer
from graphq.runtime import CannotRun, open_session
from graphq.testing import signatures
from graphq.testing.examples import TF_PRODUCER, blank_model
from graphq.testing.focus import Opsets
from graphq.testing.signatures import parts_of

_USUAL = (21, 18, 17, 13, 11)
"""The first that can express a pattern is its usual opset."""

_FIRST_OPSET = 7
"""ONNX Runtime promises no older one."""

_FIRST_TF_PRODUCER = 1


def claimed_opsets(rule: Rule) -> list[Opsets]:
    """The usual one first. Those at which an operator of the pattern changes come more than once."""
    ops = {part.op for part in parts_of(rule.patterns) if isinstance(part, Call | Quantizer)}
    root_domain, held = rule.roots[0].op.domain, rule.opsets
    if root_domain == "tf":
        return [{"tf": min(max(x, held.start), held[-1])} for x in (TF_PRODUCER, _FIRST_TF_PRODUCER)]
    domains = sorted({op.domain for op in ops} - {""})
    others = {domain: max(held.start, 1) if domain == root_domain else 1 for domain in domains}
    versions = [
        version
        for version in dict.fromkeys((*_USUAL, *range(_FIRST_OPSET, _last_opset() + 1)))
        if (root_domain or version in held) and all(signatures.expressible(x, version) for x in rule.patterns)
    ]
    versions.sort(key=lambda x: not all(signatures.expressible(p, x, fully=True) for p in rule.patterns))
    return [{"": version, **others} for version in (*versions, *_turning_points(versions, ops))]


def _turning_points(versions: Sequence[int], ops: set[Op]) -> Iterator[int]:
    for version in versions:
        if version - 1 not in versions or version + 1 not in versions:
            yield version
        elif version < _USUAL[0] and any(_since(op, version + 1) == version + 1 for op in ops):
            yield from (version, version)


def _since(op: Op, version: int) -> int | None:
    known = schema(op, version) if op.domain == "" else None
    return None if known is None else known.since_version


@cache
def _last_opset() -> int:
    """The newest that the installed ONNX Runtime loads."""
    for version in range(onnx.defs.onnx_opset_version(), _USUAL[0], -1):
        model = blank_model({"": version})
        x = model.graph.add_input("x", Type(signatures.FLOATS[0], ()))
        model.graph.set_outputs(model.graph.add(Op("", "Relu"), [x]).outputs, [Port("y", x.type)])
        try:
            open_session(model, optimize=False, threads=1)
        except CannotRun:
            continue
        return version
    return _USUAL[0]


def claimed_dtypes(rule: Rule, opset: int) -> signatures.Dtypes:
    """The types in which the pattern's operators may compute."""
    if rule.roots[0].op.domain == "tf":
        return signatures.FLOATS[:1]
    found: set[object] = set()
    for part in parts_of(rule.patterns):
        if isinstance(part, Call | Quantizer) and part.parts and part.op.name != "Constant":
            index = min(int(part.op.name == "Where"), len(part.parts) - 1)
            types = signatures.accepted(part.op, opset, index)
            if isinstance(part, Call) and signatures.gives_its_type(part.op, opset, index):
                types = signatures.common(types, signatures.possible(part, opset))
            found.update(signatures.common(types, signatures.possible(part.parts[index], opset)))
    return tuple(dtype for dtype in signatures.ALL if dtype in found)
