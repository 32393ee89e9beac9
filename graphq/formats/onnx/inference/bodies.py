"""The types of a node that stands for a graph, such as a call of a local function."""

from graphq.formats.onnx.calls import operands_by_input
from graphq.formats.onnx.inference.symbols import shape_of, symbols_in
from graphq.ir import Graph, Node, Shape, Type


def body_types(body: Graph, node: Node) -> list[Type]:
    """Give the node's operands to a copy of its body, and read the types of what that returns."""
    outer: set[str] = set()
    for formal, actual in operands_by_input(body, node).items():
        formal.declared, formal.const = actual.type._replace(shape=shape_of(actual)), actual.const
        formal.forget_type()
        outer |= symbols_in([*(formal.declared.shape or ()), *(formal.declared.elements or ())])
    for symbol in outer:  # so that no size in the body is given the same name
        body.context.names.setdefault(symbol, 0)

    def as_seen_outside(dims: Shape | None) -> Shape | None:
        """A size that the body has named may differ from one call to the next."""
        return dims and tuple(dim if symbols_in([dim]) <= outer else None for dim in dims)

    results = (value.type for value in body.outputs)
    return [Type(dtype, as_seen_outside(shape), as_seen_outside(held)) for dtype, shape, held in results]
