"""Declaring operators that ONNX does not have. docs/backends.md has examples."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from graphq.dialects import Trait, declare
from graphq.dialects.declared import DECLARED, Declaration, is_standard
from graphq.errors import InputError
from graphq.formats.onnx.inference import infer_types
from graphq.formats.onnx.inference.signatures import elementwise
from graphq.formats.onnx.messages import canonical_domain
from graphq.ir import Context, Graph, Node, Op, Port, Type, Value
from graphq.ir.model import LIVE_MODELS
from graphq.rewrite import Builder
from graphq.rewrite.spelling import check_node

__all__ = ["Trait", "Type", "composite", "elementwise", "kernel"]

F = TypeVar("F", bound=Callable[..., Any])


def kernel(
    domain: str,
    name: str | None = None,
    *,
    types: Callable[..., Type | Sequence[Type]],
    traits: Trait = Trait.NONE,
    generator: Callable[[Any], None] | None = None,
) -> Callable[[F], F]:
    """Declare an operator by a function of NumPy arrays, which lends it its name unless one is given.

    The function's parameters are the operands, optional if their default is None. Those that are
    keyword-only, or have another default, are attributes. `types` takes a `Type` for each operand,
    and any attributes that it names, and gives the result's `Type` or a list of them.
    """
    _check_arguments(domain, traits)
    if not callable(types):
        raise InputError(f"types must be a function such as `lambda x: x`, not {types!r}")

    def decorate(function: F) -> F:
        op, parameters = _op(domain, name, function), [*inspect.signature(function).parameters.values()]
        _add(Declaration(op, function, parameters, generator, types=types), traits)
        return function

    return decorate


def composite(
    domain: str,
    name: str | None = None,
    *,
    opset: int = 21,
    traits: Trait = Trait.NONE,
    generator: Callable[[Any], None] | None = None,
) -> Callable[[F], F]:
    """Declare an operator by a function that builds it out of other operators, which give it its types.

    The function takes a `Builder`, then operands and attributes as a `kernel` does. It is written
    for `opset`, and means the same in a model of any other.
    """
    _check_arguments(domain, traits)
    if domain == "tf":
        raise InputError("an operator of TensorFlow graphs needs a NumPy kernel; declare it with @kernel")

    def decorate(function: F) -> F:
        op, parameters = _op(domain, name, function), [*inspect.signature(function).parameters.values()]
        _add(Declaration(op, function, parameters[1:], generator, body=partial(_build_body, opset)), traits)
        return function

    return decorate


def _check_arguments(domain: object, traits: object) -> None:
    if not isinstance(domain, str):
        raise InputError(f'an operator needs a domain, as in @kernel("acme", ...), not {domain!r}')
    if not isinstance(traits, Trait):
        raise InputError(f"traits must be such as Trait.ELEMENTWISE | Trait.COMMUTATIVE, not {traits!r}")


def _op(domain: str, name: str | None, function: Callable[..., Any]) -> Op:
    op = Op(canonical_domain(domain), name or function.__name__)
    if is_standard(op):
        raise InputError(f"ONNX defines {op} already; declare yours in another domain")
    return op


def _add(declaration: Declaration, traits: Trait) -> None:
    """A later declaration replaces an earlier one, and holds for the models that are loaded already."""
    kinds = [x.name in declaration.attributes for x in declaration.parameters if x.kind != x.VAR_KEYWORD]
    if kinds != sorted(kinds):
        raise InputError(f"{declaration.op} must list its operands before its attributes")
    declare(declaration, traits)
    for model in list(LIVE_MODELS):
        with suppress(InputError):  # halfway through an edit, a graph may have a cycle
            for node in model.graph.all_nodes():
                for value in () if is_standard(node.op) else node.outputs:
                    value.forget_type()


def _build_body(opset: int, node: Node, types: Sequence[Type | None]) -> Graph:
    body = Graph(Context({"": opset}, infer_types), node.op.name)
    operands = [known and body.add_input(f"operand{index}", known) for index, known in enumerate(types)]
    for formal, actual in zip(operands, node.inputs, strict=True):
        if formal and actual:
            formal.const = actual.const
    b = Builder(Node(body, node.op, tuple(operands), {}, (), node.label), str(node.op))
    returned = DECLARED[node.op].call(node, b, *operands)
    results = list(returned) if isinstance(returned, list | tuple) else [returned]
    if len(results) < len(node.outputs) or not all(isinstance(x, Value) for x in results):
        raise InputError(
            f"the body must return {len(node.outputs)} of the builder's values, not {returned!r}"
        )
    for staged in b.staged:
        if staged.op == node.op:
            raise InputError(f"the body of {node.op} uses {node.op}")
        check_node(staged, "give the declaration an opset= that has it")
    results = results[: len(node.outputs)]
    b.commit(*results)
    body.return_values(results, [Port(f"result{index}") for index in range(len(results))])
    return body
