"""The types of one node's results, from those of its operands.

ONNX's own inference functions give element types and fixed sizes. On top of them, sizes that vary
are followed as symbols, also through the integer arithmetic that computes a Reshape's target.
Symbols of the same name are taken to be equal, as ONNX defines, and a target size that is computed
at run time is taken as meant, never as Reshape's 0 for "copy".
"""

import itertools
from collections.abc import Sequence

from graphq.dialects.onnx import schema
from graphq.formats.onnx.inference.custom import custom_types
from graphq.formats.onnx.inference.disputes import agreed_shape
from graphq.formats.onnx.inference.elements import result_elements
from graphq.formats.onnx.inference.schemas import schema_types
from graphq.formats.onnx.inference.shapes import result_shape
from graphq.formats.onnx.inference.symbols import elements_of, shape_of
from graphq.ir import Node, Shape, Type, Value
from graphq.ir.types import UNKNOWN

__all__ = ["elements_of", "infer_types", "shape_of"]

_SHAPED_BY_DATA = ("Expand", "Pad", "Reshape", "Slice", "Tile")


def infer_types(node: Node) -> Sequence[Type]:
    has_schema = schema(node.op, node.graph.context.opsets.get(node.op.domain, 1)) is not None
    known = (_from_subgraphs if node.subgraphs else schema_types)(node) if has_schema else custom_types(node)
    found = list(itertools.islice(itertools.chain(known, itertools.repeat(UNKNOWN)), len(node.outputs)))
    # The symbolic rules rely on the operands and attributes that ONNX has just checked.
    if has_schema and known and found and not node.op.domain and not node.subgraphs:
        shape = _merged(found[0].shape, result_shape(node))
        shape = agreed_shape(node, shape)
        found[0] = Type(found[0].dtype, shape, result_elements(node, found[0].dtype, shape))
        if node.is_op("MaxPool"):  # its indices are shaped like its values
            found = [each._replace(shape=shape) for each in found]
    return [_with_symbols(each, value) for each, value in zip(found, node.outputs, strict=True)]


def _merged(standard: Shape | None, symbolic: Shape | None) -> Shape | None:
    if standard is None or symbolic is None or len(standard) != len(symbolic):
        return symbolic if standard is None else standard
    return tuple(a if isinstance(a, int) or b is None else b for a, b in zip(standard, symbolic, strict=True))


def _with_symbols(found: Type, value: Value) -> Type:
    """Name each unknown size. The file's own word for it is often stale, so it is the last resort."""
    shape = _declared_shape(value) if found.shape is None else found.shape
    if shape is None or None not in shape:
        return found
    fresh_name = value.graph.context.fresh_name
    named = (fresh_name(f"{value.name}:{axis}") if dim is None else dim for axis, dim in enumerate(shape))
    return found._replace(shape=tuple(named))


def _declared_shape(value: Value) -> Shape | None:
    """Exporters reuse an input's symbols for an output, which would pass a change of shape off as none."""
    shape, node = value.declared.shape, value.producer
    if shape is None or node is None or not node.is_op(*_SHAPED_BY_DATA):
        return shape
    return tuple(dim if isinstance(dim, int) else None for dim in shape)


def _from_subgraphs(node: Node) -> list[Type]:
    results = [[value.type for value in subgraph.outputs] for subgraph in node.subgraphs]
    if node.is_op("If") and len(results) == 2:
        return [_common(*pair) for pair in zip(*results, strict=False)]
    if node.is_op("Loop"):
        return [Type(result.dtype) for result in results[0][1:]]  # the first is the condition
    if node.is_op("Scan"):
        return [Type(result.dtype) for result in results[0]]
    return []


def _common(a: Type, b: Type) -> Type:
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Type(a.dtype)
    return Type(a.dtype, tuple(x if x == y else None for x, y in zip(a.shape, b.shape, strict=True)))
