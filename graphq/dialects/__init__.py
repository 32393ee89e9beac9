"""What each operator is, as tables. An operator that no table lists has no traits."""

from collections.abc import Mapping
from typing import Any

from graphq.dialects import onnx, tf
from graphq.dialects.traits import Dialect, Trait
from graphq.ir import Node, Op

__all__ = ["Trait", "attribute", "attribute_defaults", "has_trait", "is_pure"]

_DIALECTS: dict[str, Dialect] = {**dict.fromkeys(onnx.DOMAINS, onnx), tf.DOMAIN: tf}


def has_trait(op: Op, trait: Trait) -> bool:
    dialect = _DIALECTS.get(op.domain)
    return dialect is not None and trait in dialect.traits(op)


def is_pure(node: Node) -> bool:
    """Whether the results depend on the operands alone, so that the node may be folded or merged."""
    dialect = _DIALECTS.get(node.op.domain)
    if dialect is None or not dialect.is_pure(node):
        return False
    return all(is_pure(inner) for subgraph in node.subgraphs for inner in subgraph.nodes)


def attribute_defaults(op: Op, opsets: Mapping[str, int]) -> Mapping[str, Any]:
    dialect = _DIALECTS.get(op.domain)
    return {} if dialect is None else dialect.attribute_defaults(op, opsets.get(op.domain, 1))


def attribute(node: Node, name: str) -> Any:
    """The attribute as written, or else its default, or else None."""
    if name in node.attrs:
        return node.attrs[name]
    return attribute_defaults(node.op, node.graph.context.opsets).get(name)
