"""The types of operators that ONNX does not define: local functions, declared ones and ONNX Runtime's."""

from contextlib import suppress

from graphq.dialects.declared import Declaration, declaration_of, describe_failure
from graphq.errors import InputError
from graphq.formats.onnx.calls import instantiate, operands_by_input
from graphq.formats.onnx.inference.microsoft import RUNTIME_TYPES
from graphq.formats.onnx.inference.signatures import REFUSALS, function_types, operand_types
from graphq.formats.onnx.inference.symbols import shape_of, symbols_in
from graphq.ir import Function, Graph, Node, Shape, Type


def custom_types(node: Node) -> list[Type]:
    """The types of the node's results. Empty if the operator is unknown, or the node does not suit it."""
    if function := node.graph.context.callee(node):
        return _result_types(typed_body(function, node))
    if declaration := declaration_of(node):
        return declared_types(declaration, node)
    if node.op in RUNTIME_TYPES:
        with suppress(TypeError, AttributeError):  # the node lacks an operand or an attribute
            return function_types(RUNTIME_TYPES[node.op], node, node.attrs)
    return []


def declared_types(declaration: Declaration, node: Node) -> list[Type]:
    operands = operand_types(node)
    try:
        declaration.check(node)
        if declaration.types is not None:
            return function_types(declaration.types, node, declaration.attributes_of(node))
        assert declaration.body is not None
        return _result_types(declaration.body(node, operands))
    except REFUSALS:  # running the node says why
        return []
    except Exception as error:
        if declaration.body and not all(map(_is_concrete, filter(None, operands))):
            return []
        cause = describe_failure(error, declaration.types or declaration.function)
        raise InputError(f"{node.op} node {node.label!r} cannot be given types: {cause}") from error


def typed_body(function: Function, call: Node) -> Graph:
    """The function's body, whose inputs have the types and any constant contents of the call's operands."""
    body = instantiate(function, call)
    for formal, actual in operands_by_input(body, call).items():
        formal.declared, formal.const = actual.type._replace(shape=shape_of(actual)), actual.const
        formal.forget_type()
    return body


def _result_types(body: Graph) -> list[Type]:
    given = (value.declared for value in body.inputs)
    outer = symbols_in(dim for _, shape, elements in given for dim in (*(shape or ()), *(elements or ())))
    for symbol in outer:  # so that no size in the body is given the same name
        body.context.names.setdefault(symbol, 0)

    def as_seen_outside(dims: Shape | None) -> Shape | None:
        """A size that the body has named may differ from one call to the next."""
        return dims and tuple(dim if symbols_in([dim]) <= outer else None for dim in dims)

    results = (value.type for value in body.outputs)
    return [Type(dtype, as_seen_outside(shape), as_seen_outside(held)) for dtype, shape, held in results]


def _is_concrete(known: Type) -> bool:
    return (
        known.dtype is not None and known.shape is not None and all(isinstance(n, int) for n in known.shape)
    )
