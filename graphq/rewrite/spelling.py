"""Catching slips in the names of ONNX operators and attributes, which would otherwise fail in silence."""

import difflib
from collections.abc import Iterable
from functools import cache

import onnx

from graphq.dialects.declared import declaration_of
from graphq.dialects.onnx import schema
from graphq.errors import InputError, suggest
from graphq.ir import Node, Op

_SLIP = 0.8
"""How alike two names must be for one to be taken as a slip for the other."""


def check_pattern(name: str, attributes: Iterable[str]) -> None:
    """Runtimes keep operators of their own in the standard domain, so only a near miss is refused."""
    known = standard_operators()
    if name in known:
        _check_attributes(name, attributes, _attributes(name))
        return
    by_lower_case = {each.lower(): each for each in known}
    for meant in difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=_SLIP):
        raise _unknown(name, by_lower_case[meant], "op")


def check_result(op: Op, index: int) -> None:
    count = max((each.max_output for each in versions(op)), default=index + 1)
    if not 0 <= index < count:
        raise InputError(f"the pattern can never match: {op} has no result {index}; the first is [0]")


def check_operator(name: str) -> None:
    known = standard_operators()
    if name not in known:
        raise _unknown(name, next(iter(difflib.get_close_matches(name, known, n=1)), None), "b")


def operator_names(given: Iterable[str | Op] | str | Op) -> list[str]:
    """A user's list of operators, such as "Conv", "acme.Gelu" and "acme.*". A slip would choose nothing."""
    names = [str(each) for each in ([given] if isinstance(given, str | Op) else given)]
    for name in names:
        if name.split() != [name] or "," in name:
            raise InputError(f"{name!r} is not one operator; list them, as in ['Conv', 'Relu']")
        if name.isidentifier() and name not in standard_operators():
            advice = suggest(name, standard_operators()) or f"; give its domain too, as in 'acme.{name}'"
            raise InputError(f"ONNX has no operator {name!r}{advice}")
    return names


def opset_remedy(root: Op) -> str:
    """How a rule keeps to some of ONNX's opsets. Its `opset` is a version of its root's domain."""
    return "decline by testing b.opset" if root.domain else "limit the rule with @rule(..., opset=N)"


def check_node(node: Node, remedy: str) -> None:
    """Refuse an operator in a form that the model's opset, or its declaration, does not have.

    `remedy` says what to do if the opset lacks it altogether.
    """
    if declaration := declaration_of(node):
        declaration.check(node)
    name, version = node.op.name, node.graph.context.opsets.get("", 1)
    if node.op.domain or name not in standard_operators():
        return
    known = schema(node.op, version)
    if known is None:
        raise InputError(f"opset {version} has no {name}; {remedy}")
    subject = f"{name} in opset {version}"
    if node.attrs:
        _check_attributes(subject, node.attrs, known.attributes)
    if not known.min_input <= len(node.inputs) <= known.max_input:
        operands = ", ".join(operand.name for operand in known.inputs)
        raise InputError(f"{subject} takes the operands ({operands}), but was given {len(node.inputs)}")


def _unknown(name: str, meant: str | None, spelled_after: str) -> InputError:
    guess = f"did you mean {meant!r}? If not," if meant else "to use it all the same,"
    return InputError(f'ONNX has no operator {name!r}; {guess} write {spelled_after}[""].{name}')


def _check_attributes(subject: str, given: Iterable[str], known: Iterable[str]) -> None:
    for name in given:
        if name not in known:
            raise InputError(f"{subject} has no attribute {name!r}{suggest(name, known)}")


def versions(op: Op) -> list[onnx.defs.OpSchema]:
    """The schemas of a standard operator, oldest first. Any other operator has none."""
    return [] if op.domain else standard_operators().get(op.name, [])


@cache
def standard_operators() -> dict[str, list[onnx.defs.OpSchema]]:
    known: dict[str, list[onnx.defs.OpSchema]] = {}
    for each in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda x: (x.name, x.since_version)):
        if not each.domain:
            known.setdefault(each.name, []).append(each)
    return known


@cache
def _attributes(name: str) -> frozenset[str]:
    """The attributes that the operator has in any version."""
    return frozenset(attribute for each in standard_operators()[name] for attribute in each.attributes)
