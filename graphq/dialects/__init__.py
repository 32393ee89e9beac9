"""What each operator is, as tables. An operator that no table lists has no traits."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from graphq.dialects import declared, onnx, tf, tflite
from graphq.dialects.traits import TRAITS, Dialect, Trait
from graphq.ir import Node, Op

__all__ = ["Trait", "attribute", "attribute_defaults", "has_trait", "is_pure", "node_traits"]

_DIALECTS: dict[str, Dialect] = {**dict.fromkeys(onnx.DOMAINS, onnx), tf.DOMAIN: tf, tflite.DOMAIN: tflite}


def declare(declaration: declared.Declaration, traits: Trait) -> None:
    declared.DECLARED[declaration.op], TRAITS[declaration.op] = declaration, traits
    has_trait.cache_clear()


def _dialect(op: Op) -> Dialect | None:
    return declared if op in declared.DECLARED else _DIALECTS.get(op.domain)


def _traits(op: Op) -> Trait:
    return tf.traits(op) if _dialect(op) is tf else TRAITS.get(op, Trait.NONE)


@cache
def has_trait(op: Op, trait: Trait) -> bool:
    return trait in _traits(op)


def node_traits(node: Node) -> Trait:
    """The traits of the node's operator, and those that depend on its attributes."""
    return _traits(node.op) | onnx.attribute_traits(node)


def is_pure(node: Node) -> bool:
    """Whether the results depend on the operands alone, so that the node may be folded or merged."""
    dialect = _dialect(node.op)
    if dialect is None or not dialect.is_pure(node):
        return False
    body = declared.static_body(node) if dialect is declared else None
    return all(is_pure(inner) for graph in filter(None, (body, *node.subgraphs)) for inner in graph.nodes)


def attribute_defaults(op: Op, opsets: Mapping[str, int]) -> Mapping[str, Any]:
    dialect = _dialect(op)
    return {} if dialect is None else dialect.attribute_defaults(op, opsets.get(op.domain, 1))


def operands_sharing_type(op: Op, opsets: Mapping[str, int], index: int, count: int) -> tuple[int, ...]:
    """The positions, among `count` operands, that must have the same type as the one at `index`."""
    dialect = _dialect(op)
    return (
        () if dialect is None else dialect.operands_sharing_type(op, opsets.get(op.domain, 1), index, count)
    )


def fixed_operand_type(op: Op, index: int, count: int) -> np.dtype[Any] | None:
    """The type that an operand must have, where Python's numbers would otherwise get another."""
    return tf.fixed_operand_type(op, index, count) if op.domain == tf.DOMAIN else None


def result_count(op: Op, attrs: Mapping[str, Any]) -> int:
    """How many results a new node has by default: the fewest that it can have."""
    return tf.result_count(op, attrs) if op.domain == tf.DOMAIN else onnx.result_count(op, attrs)


def names_its_results(op: Op) -> bool:
    """Whether results have no names of their own, but go by their node's: `node`, `node:1` and so on."""
    return op.domain == tf.DOMAIN


def standard_name(op: Op) -> str:
    """The name of the ONNX operator that plays the same part, if there is one, or else its own."""
    return tflite.STANDARD_NAMES.get(op.name, op.name) if op.domain == tflite.DOMAIN else op.name


def attribute(node: Node, name: str) -> Any:
    """The attribute as written, or else its default, or else None."""
    if name in node.attrs:
        return node.attrs[name]
    return attribute_defaults(node.op, node.graph.context.opsets).get(name)
