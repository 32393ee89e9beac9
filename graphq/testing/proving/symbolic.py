"""Running a model on terms in place of numbers."""

import contextlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from graphq.dialects import Trait, attribute_defaults, has_trait, is_pure
from graphq.dialects.declared import declaration_of
from graphq.formats.onnx.inference.custom import typed_body
from graphq.ir import Array, Graph, Node, Tensor, Type, Value
from graphq.testing.proving.claims import OutOfScope, Undecided
from graphq.testing.proving.semantics import TABLE, Call, NotCovered
from graphq.testing.proving.semantics.movement import computed
from graphq.testing.proving.semantics.table import each
from graphq.testing.proving.terms import Dtype, as_terms, has_arithmetic, is_integer, make

MAX_ELEMENTS = 256
"""In any one tensor."""
MAX_TERMS = 2500
"""In the formulas of all the elements that a rewrite changes."""
TOO_LARGE = "are too large"


class Interpreter:
    """With `bit_exact`, an operator whose floats differ between runtimes is an opaque function.

    So is one that the table lacks: all that is known of it is that equal operands give equal results.
    """

    def __init__(self, stored: Callable[[Tensor], Array], *, bit_exact: bool) -> None:
        self._stored, self._bit_exact = cache(stored), bit_exact
        self.computed: dict[Value, Array] = {}
        self.opaque: dict[str, None] = {}
        """The operators that were opaque."""

    def run(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]:
        known = self.computed
        known.update(zip(graph.inputs, inputs, strict=True))

        def terms_of(value: Value) -> Array:
            return known[value] if value.const is None else self._stored(value.const)

        for node in graph.nodes:
            if any(value.const is None for value in node.outputs):
                operands = [None if value is None else terms_of(value) for value in node.inputs]
                known.update(zip(node.outputs, self._node(node, operands), strict=False))
        return list(map(terms_of, graph.outputs))

    def _node(self, node: Node, operands: list[Array | None]) -> list[Array]:
        if node.subgraphs:
            raise Undecided(f"{node.op} holds a graph, and proofs do not follow control flow")
        if any(x is not None and x.size > MAX_ELEMENTS for x in operands):
            raise OutOfScope(TOO_LARGE)
        dtypes = list(map(_dtype, node.inputs, operands))
        if (body := _body(node, operands, dtypes)) is not None:
            return self.run(body, [x for x in operands if x is not None])
        call = Call(node, operands, dtypes)
        try:
            results = self._from_table(call, dtypes)
        except NotCovered:
            results = _arithmetic_on_sizes(call)
        if any(map(node.graph.is_used, node.outputs[len(results) :])):
            results += self._opaque(call)[len(results) :]
        return results

    def _from_table(self, call: Call, dtypes: list[Dtype | None]) -> list[Array]:
        entry, types = TABLE.get(call.name), [dtype for dtype in dtypes if dtype is not None]
        if entry is None or call.node.op.domain or not (entry.any_type or all(map(has_arithmetic, types))):
            raise NotCovered
        call.require(entry.bit_exact or not self._bit_exact or all(dtype.kind != "f" for dtype in types))
        try:
            results = entry.compute(call, *call.operands)
        except (ValueError, ArithmeticError):
            call.require(all(x is None or x.size for x in call.operands))  # few entries expect empty tensors
            raise
        call.require(not call.unread)
        return list(map(as_terms, results if isinstance(results, list) else [results]))

    def _opaque(self, call: Call) -> list[Array]:
        node, operands = call.node, call.operands
        if not is_pure(node):
            raise Undecided(f"nothing says what {node.op} computes, or it is random")
        self.opaque[str(node.op)] = None
        is_fixed = [x is not None and all(term.op == "constant" for term in x.flat) for x in operands]
        alone = call.alone([call.known(i) if is_fixed[i] else x for i, x in enumerate(operands)])
        attributes = {**attribute_defaults(node.op, node.graph.context.opsets), **node.attrs}
        function = (
            str(node.op),
            # Real arithmetic sees through a widening cast, but integers wrap around by their width.
            *(
                str(x.flat[0].dtype)
                for x in operands
                if x is not None and x.size and x.flat[0].dtype.kind != "f"
            ),
            *sorted((name, _spelled(x)) for name, x in attributes.items() if not _is_idle(node, name, x)),
        )
        given = [x for x in operands if x is not None]
        layout = tuple(x if x is None else x.shape for x in operands)
        everything = tuple(term for x in given for term in x.flat)
        results = []
        for index, (dtype, dims, _) in enumerate(value.type for value in alone.graph.outputs):
            shape = tuple(dim for dim in dims or () if isinstance(dim, int))
            if dtype is None or shape != dims:
                raise Undecided(f"the type of a result of {node.op} is not known")
            if _broadcasts_all_operands(node):
                key = function, index, tuple(x is None for x in operands)
                results.append(
                    each(lambda *args, key=key, dtype=dtype: make("opaque", dtype, args, key), *given)
                )
            else:
                keys = ((function, index, layout, place) for place in np.ndindex(shape))
                results.append(as_terms([make("opaque", dtype, everything, key) for key in keys], shape))
        return results


def _arithmetic_on_sizes(call: Call) -> list[Array]:
    """The results of any operator that makes integers of constant integers, or else none."""
    terms = [term for operand in call.operands if operand is not None for term in operand.flat]
    if terms and all(term.is_constant and is_integer(term.dtype) for term in terms) and is_pure(call.node):
        with contextlib.suppress(NotCovered):
            results = computed(call, *call.operands)
            return results if all(is_integer(term.dtype) for x in results for term in x.flat) else []
    return []


def _body(node: Node, operands: list[Array | None], dtypes: list[Dtype | None]) -> Graph | None:
    """The graph that a local function or a declared operator stands for."""
    if function := node.graph.context.callee(node):
        return typed_body(function, node)
    if (declaration := declaration_of(node)) and declaration.body:
        pairs = zip(operands, dtypes, strict=True)
        return declaration.body(node, [None if x is None else Type(dtype, x.shape) for x, dtype in pairs])
    return None


def _dtype(value: Value | None, terms: Array | None) -> Dtype | None:
    if value is None or terms is None:
        return None
    if (dtype := terms.flat[0].dtype if terms.size else value.dtype) is None:
        raise Undecided(f"the type of the empty tensor {value.name!r} is not known")
    return dtype


def _broadcasts_all_operands(node: Node) -> bool:
    is_modern = node.graph.context.opsets.get("", 0) >= 7  # before that, attributes said how to broadcast
    return has_trait(node.op, Trait.ELEMENTWISE) and (len(node.inputs) == 1 or is_modern)


def _is_idle(node: Node, name: str, attribute: Any) -> bool:
    """Whether the attribute of a sliding window is as good as left out."""
    idle = {"dilations": 1, "strides": 1, "pads": 0}
    return (
        not node.op.domain
        and "kernel_shape" in node.attrs
        and name in idle
        and set(attribute) <= {idle[name]}
    )


def _spelled(attribute: object) -> str:
    if isinstance(attribute, Tensor):
        return repr((attribute, attribute.numpy().tolist()))
    return repr(list(map(_spelled, attribute)) if isinstance(attribute, list | tuple) else attribute)
