"""Permuted views of values, made with as few Transposes as possible."""

from collections.abc import Sequence
from typing import TypeAlias

from graphq.ir import LazyTensor, Node, Shape, Value
from graphq.rewrite import Builder
from graphq.rewrite.editing import stage

Perm: TypeAlias = tuple[int, ...]
"""As Transpose has it: axis i of the result is axis perm[i] of the operand."""


def perm_of(node: Node | None) -> Perm | None:
    """The node's permutation, if it is a Transpose and that is known."""
    if node is None or not node.is_op("Transpose"):
        return None
    if "perm" in node.attrs:
        return tuple(node.attrs["perm"])
    rank = node.input(0).rank
    return None if rank is None else tuple(reversed(range(rank)))


def inverse(perm: Perm) -> Perm:
    return tuple(map(perm.index, range(len(perm))))


def is_identity(perm: Sequence[int]) -> bool:
    return list(perm) == sorted(perm)


def keeps_order(shape: Shape | None, perm: Sequence[int]) -> bool:
    """Whether only axes of size 1 move, so that the elements stay in order."""
    return shape is not None and is_identity([axis for axis in perm if shape[axis] != 1])


def is_free(value: Value, perm: Perm) -> bool:
    """Whether `permuted` adds no Transpose."""
    if value.const is not None or _is_single(value):
        return True
    source, total = _past_transposes(value, perm)
    return value.rank == len(perm) and (is_identity(total) or _existing(source, total) is not None)


def permuted(b: Builder, value: Value, perm: Perm) -> Value:
    """A value with its axes permuted. One of a lower rank is taken as broadcast to that of `perm`."""
    if _is_single(value):
        return value
    assert value.rank is not None
    missing = len(perm) - value.rank
    if (tensor := value.const) is not None:
        full = (1,) * missing + tensor.shape
        shape = tuple(full[axis] for axis in perm)
        turned = LazyTensor(tensor.dtype, shape, lambda: tensor.numpy().reshape(full).transpose(perm).copy())
        return b.constant(turned, hint=value.name)
    if missing:
        return b.Transpose(stage(b, "Unsqueeze", value, axes=list(range(missing))).output, perm=list(perm))
    source, total = _past_transposes(value, perm)
    if is_identity(total):
        return source
    return _existing(source, total) or b.Transpose(source, perm=list(total))


def merge_into_readers(value: Value, made_by: str) -> None:
    """Have each Transpose of a Transpose's result read past it."""
    for reader in value.users:
        if (perm := perm_of(reader)) is not None and reader in reader.graph and not _is_single(value):
            b = Builder(reader, made_by)
            b.replace([reader.output], [permuted(b, value, perm)])


def _is_single(value: Value) -> bool:
    return value.shape is not None and all(dim == 1 for dim in value.shape)


def _past_transposes(value: Value, perm: Perm) -> tuple[Value, Perm]:
    while (node := value.producer) and (inner := perm_of(node)) is not None and len(inner) == len(perm):
        value, perm = node.input(0), tuple(inner[axis] for axis in perm)
    return value, perm


def _existing(source: Value, perm: Perm) -> Value | None:
    return next((node.output for node in source.users if perm_of(node) == perm), None)
