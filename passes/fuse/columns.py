"""What is known about the last axis of a value: where its columns come from, and whether they repeat."""

from typing import NamedTuple

import numpy as np

from graphq.dialects import Trait, attribute, has_trait
from graphq.dialects.onnx import integers
from graphq.ir import Node, Value
from graphq.passes.fuse.sizes import dims

_MAX_DEPTH = 16


class Columns(NamedTuple):
    source: Value
    taken: range


def width(value: Value) -> int:
    """The size of the last axis, or 0 unless it is fixed."""
    last = dims(value)[-1] if value.rank else None
    return last if isinstance(last, int) else 0


def columns_of(value: Value) -> Columns | None:
    """The columns that a Slice or a Split of the last axis takes."""
    node = value.made_by("Slice", "Split")
    if node is None or not (count := width(source := node.input(0))) or _axes(node) != [-1]:
        return None
    if node.is_op("Split"):
        widths = [width(part) for part in node.outputs]
        start = sum(widths[: value.index])
        return Columns(source, range(start, start + widths[value.index])) if all(widths) else None
    starts, ends, steps = integers(node, "starts"), integers(node, "ends"), integers(node, "steps", [1])
    if not starts or not ends or not steps or steps[0] < 1:
        return None
    return Columns(source, range(count)[starts[0] : ends[0] : steps[0]])


def pairing(count: int, interleaved: bool) -> tuple[range, range]:
    """The first and the second columns of the pairs: neighbours, or half the width apart."""
    every = range(count)
    return (every[::2], every[1::2]) if interleaved else (every[: count // 2], every[count // 2 :])


def is_paired(table: Value, interleaved: bool, depth: int = _MAX_DEPTH) -> bool:
    """Whether the two columns of each pair are known to be equal."""
    count, node = width(table), table.producer
    if not count or count % 2:
        return False
    if table.const is not None:
        first, second = pairing(count, interleaved)
        return np.array_equal(table.numpy()[..., first], table.numpy()[..., second])
    if node is None or node.op.domain or not depth:
        return False
    if interleaved and node.is_op("Reshape") and width(node.input(0)) == 2:
        return is_paired(node.input(0), interleaved, depth - 1)
    if node.is_op("Expand", "Tile") and (part := width(node.input(0))) != count:
        return part == 1 or (not interleaved and part > 0 and count // 2 % part == 0)
    if node.is_op("Concat") and _axes(node) == [-1]:
        return len(node.inputs) == 2 and node.input(0) is node.input(1) and (not interleaved or count == 2)
    if has_trait(node.op, Trait.ELEMENTWISE):
        sources = {x for x in node.inputs if x and x.rank != 0 and width(x) != 1}
    elif _moves_whole_rows(node):
        sources = {node.input(0)}
    else:
        return False
    return all(width(x) == count and is_paired(x, interleaved, depth - 1) for x in sources)


def _moves_whole_rows(node: Node) -> bool:
    """Given that the result is as wide as the operand."""
    if node.is_op("Gather", "Slice"):
        return -1 not in _axes(node) and bool(_axes(node))
    if node.is_op("GatherND"):
        return 0 < width(node.input(1)) < len(dims(node.input(0))) - attribute(node, "batch_dims")
    if node.is_op("Transpose"):
        return bool(node.attrs.get("perm", [])[-1:] == [len(dims(node.output)) - 1])
    return node.is_op("Expand", "Reshape", "Squeeze", "Tile", "Unsqueeze")


def _axes(node: Node) -> list[int]:
    """The axes that the node works on, counted from the end; none if they are unknown."""
    if node.is_op("Slice"):
        axes = integers(node, "axes", range(width(node.input(1)))) or []
    else:
        axes = [attribute(node, "axis")]
    rank = node.input(0).rank
    return [axis % rank - rank for axis in axes] if rank else []
