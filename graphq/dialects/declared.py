"""The operators that users have declared with `graphq.operators`. Together they are a dialect."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from inspect import Parameter
from typing import Any

import numpy as np
import onnx

from graphq.dialects.traits import TRAITS, Trait
from graphq.errors import InputError, suggest
from graphq.ir import Graph, Node, Op, Tensor, Type
from graphq.plugins import import_plugins


@dataclass(frozen=True, eq=False)
class Declaration:
    """An operator has either `types`, and then `function` is its NumPy kernel, or a `body`."""

    op: Op
    function: Callable[..., Any]
    parameters: Sequence[Parameter]
    """The function's parameters that stand for operands and attributes."""
    generator: Callable[[Any], None] | None
    types: Callable[..., Any] | None = None
    body: Callable[[Node, Sequence[Type | None]], Graph] | None = None
    """The graph that a node stands for, if its operands have these types."""

    @cached_property
    def operands(self) -> list[Parameter]:
        return [x for x in self.parameters if x.kind != x.VAR_KEYWORD and not _is_attribute(x)]

    @cached_property
    def attributes(self) -> dict[str, Parameter]:
        return {x.name: x for x in self.parameters if _is_attribute(x)}

    @cached_property
    def defaults(self) -> dict[str, Any]:
        given = {name: x.default for name, x in self.attributes.items()}
        return {
            name: _as_stored(x) for name, x in given.items() if x is not None and x is not Parameter.empty
        }

    def check(self, node: Node) -> None:
        """Refuse a node whose operands or attributes the function does not take."""
        named = [x for x in self.operands if x.kind != x.VAR_POSITIONAL]
        lacking = any(x.default is x.empty and not node.optional_input(i) for i, x in enumerate(named))
        if lacking or (named == self.operands and any(node.inputs[len(named) :])):
            names, count = ", ".join(x.name for x in self.operands), sum(map(bool, node.inputs))
            raise InputError(f"{self.op} takes the operands ({names}), but was given {count}")
        for name in self.attributes_of(node).keys() - self.attributes.keys():
            if not any(x.kind == x.VAR_KEYWORD for x in self.parameters):
                raise InputError(f"{self.op} has no attribute {name!r}{suggest(name, self.attributes)}")
        for name, parameter in self.attributes.items():
            if parameter.default is parameter.empty and name not in node.attrs:
                raise InputError(f"{self.op} needs its attribute {name!r}")

    def attributes_of(self, node: Node) -> dict[str, Any]:
        """The node's attributes with their defaults, the same before and after saving it to a file."""
        given = {
            name: attr.numpy() if isinstance(attr, Tensor) else _as_stored(attr)
            for name, attr in node.attrs.items()
            if name in self.attributes or not _is_bookkeeping(name, attr)
        }
        return self.defaults | given

    def with_floats(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """Convert an attribute such as `alpha=2` to a float, where its default or annotation is one."""
        floats = {
            name
            for name, x in self.attributes.items()
            if x.annotation in (float, "float") or np.asarray(x.default).dtype.kind == "f"
        }
        return {
            name: np.asarray(x, float).tolist() if name in floats and not isinstance(x, Tensor) else x
            for name, x in attrs.items()
        }

    def call(self, node: Node, *arguments: Any) -> Any:
        """Call the function with these arguments, and the node's attributes."""
        self.check(node)
        surplus = len(node.inputs) - len(self.operands)  # omitted operands, which a file may still list
        while surplus > 0 and arguments[-1] is None:
            arguments, surplus = arguments[:-1], surplus - 1
        return self.function(*arguments, **self.attributes_of(node))


DECLARED: dict[Op, Declaration] = {}


def find(op: Op) -> Declaration | None:
    """Plug-ins are imported when the first operator that ONNX does not define is met."""
    if op not in DECLARED and not is_standard(op):
        import_plugins()
    return DECLARED.get(op)


def declaration_of(node: Node) -> Declaration | None:
    """A model's own function of the same name takes precedence."""
    found = find(node.op)
    return None if found is None or node.graph.context.callee(node) else found


def static_body(node: Node) -> Graph | None:
    """A composite operator's body. None if that needs more types than inference knows, or is faulty."""
    if (declaration := declaration_of(node)) and declaration.body:
        with suppress(Exception):  # it is built again for the arrays that are fed, and then says why
            return declaration.body(node, [value.type if value else None for value in node.inputs])
    return None


@cache
def is_standard(op: Op) -> bool:
    return onnx.defs.has(op.name, op.domain)


def describe_failure(error: Exception, function: Callable[..., Any]) -> str:
    """An exception from a user's function, with the line of that function's file that raised it."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    frames = [x for x in traceback.extract_tb(error.__traceback__) if code and x.filename == code.co_filename]
    cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return f"{frames[-1].filename}:{frames[-1].lineno}: {cause}" if frames else cause


def is_pure(node: Node) -> bool:
    return declaration_of(node) is not None and not TRAITS[node.op] & (Trait.STATEFUL | Trait.HAS_EFFECT)


def attribute_defaults(op: Op, version: int) -> Mapping[str, Any]:
    return DECLARED[op].defaults


def operands_sharing_type(op: Op, version: int, index: int, count: int) -> tuple[int, ...]:
    return ()


def _is_attribute(parameter: Parameter) -> bool:
    has_value = parameter.default is not None and parameter.default is not parameter.empty
    return parameter.kind == parameter.KEYWORD_ONLY or has_value


def _is_bookkeeping(name: str, attr: Any) -> bool:
    """TensorFlow notes shapes and element types on every node."""
    return name.startswith("_") or isinstance(attr, np.dtype)


def _as_stored(attr: Any) -> Any:
    if isinstance(attr, np.ndarray | np.generic):
        attr = attr.tolist()
    if isinstance(attr, list | tuple):
        return list(map(_as_stored, attr))
    return float(np.float32(attr)) if isinstance(attr, float) else attr
