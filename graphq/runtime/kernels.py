"""Calling the NumPy kernel of a declared operator, and holding it to its types."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphq.dialects.declared import Declaration, describe_failure
from graphq.errors import InputError
from graphq.formats.onnx.inference.signatures import apply_types
from graphq.formats.onnx.inference.symbols import could_hold_sizes
from graphq.ir import Array, Node, Tensor, Type
from graphq.ir.types import is_float
from graphq.runtime.base import CannotRun


def run_kernel(declaration: Declaration, node: Node, operands: Sequence[Array | None]) -> list[Array]:
    """The kernel gets read-only arrays, since other nodes may read them too."""
    assert declaration.types is not None
    arrays = [None if x is None else Tensor(x).numpy() for x in operands]
    try:
        with np.errstate(all="ignore"):
            returned = declaration.call(node, *arrays)
        results = list(returned) if isinstance(returned, list | tuple) else [returned]
        types = apply_types(declaration.types, list(map(type_of, arrays)), declaration.attributes_of(node))
        if min(len(results), len(types)) < len(node.outputs):
            counts = f"its kernel gives {len(results)} and its types {len(types)}"
            raise InputError(f"it has {len(node.outputs)} results, but {counts}")
        return [_conformed(results[index], types[index]) for index in range(len(node.outputs))]
    except Exception as error:  # whatever the user's function raises
        raise failure(declaration, node, error) from error


def failure(declaration: Declaration, node: Node, error: Exception) -> CannotRun:
    return CannotRun(f"{node.op} node {node.label!r} fails: {describe_failure(error, declaration.function)}")


def type_of(array: Array | None) -> Type | None:
    if array is None:
        return None
    holds_sizes = could_hold_sizes(array.dtype, array.shape)
    return Type(array.dtype, array.shape, tuple(map(int, array.ravel())) if holds_sizes else None)


def _conformed(result: Any, expected: Type) -> Array:
    """NumPy readily widens a type, so a result of the right kind is cast back."""
    array = np.asarray(result)
    dtype = array.dtype if expected.dtype is None else expected.dtype
    shape = array.shape if expected.shape is None else expected.shape
    same_kind = np.can_cast(array.dtype, dtype, "same_kind") or (is_float(array.dtype) and is_float(dtype))
    same_kind |= {array.dtype.kind, dtype.kind} <= {"i", "u"}
    same_shape = len(shape) == array.ndim and all(
        size == dim for size, dim in zip(array.shape, shape, strict=True) if isinstance(dim, int)
    )
    if result is None or not same_kind or not same_shape:
        actual = None if result is None else Type(array.dtype, array.shape)
        raise InputError(f"its kernel gives {actual}, but its types say {expected}")
    return np.asarray(array, dtype, order="C")
