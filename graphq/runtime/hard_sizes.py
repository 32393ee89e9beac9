"""Feeds whose open dimensions are empty, differ from one another, or are long."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from graphq.dialects import Trait, has_trait
from graphq.ir import Array, Model, Node, Op, Shape
from graphq.runtime.session import Feed

Axes = tuple[tuple[str, int], ...]
"""Axes of inputs, by the input's name, that are given one size."""

MAX_SIZE = 1 << 20
_MAX_UNMEASURED_SIZE = 600
_MAX_CONSTANT_READ = 8

_TAKE_ANY_EMPTY_AXIS = {
    "ArgMax", "ArgMin", "CastLike", "Concat", "ConstantOfShape", "CumSum", "Dropout", "Gemm", "LogSoftmax",
    "MatMul", "NonZero", "Range", "Shape", "Size", "Softmax", "Trilu",
}  # fmt: skip
_TAKE_AN_EMPTY_BATCH = re.compile("Conv|Integer|Normalization|Pool|Quantize|QLinear|^Pad$|^If$|^Constant$")

_TRUST_THEIR_OPERANDS = {"Attention", "RotaryEmbedding", "TensorScatter"}


def takes_any_empty_axis(op: Op) -> bool:
    """Other kernels may end the process, such as by dividing by a number of channels."""
    plain = has_trait(op, Trait.ELEMENTWISE) or has_trait(op, Trait.MOVES_DATA)
    return not op.domain and (plain or op.name in _TAKE_ANY_EMPTY_AXIS or op.name.startswith("Reduce"))


def takes_an_empty_batch(op: Op) -> bool:
    return takes_any_empty_axis(op) or (not op.domain and bool(_TAKE_AN_EMPTY_BATCH.search(op.name)))


def checks_its_operands(model: Model) -> bool:
    """Whether every kernel refuses sizes that do not fit together, and so reads nothing out of bounds."""
    ops = {node.op for node in model.graph.all_nodes()}
    return not any(op.name in _TRUST_THEIR_OPERANDS or op.domain == "com.microsoft" for op in ops)


def open_axes(model: Model, feed: Feed) -> list[Axes]:
    """Each symbol's axes, each unknown axis by itself, and then all those that `feed` gives equal sizes."""
    by_symbol: dict[object, list[tuple[str, int]]] = {}
    by_size: dict[int, list[tuple[str, int]]] = {}
    for value in model.graph.inputs:
        shape = getattr(feed.get(value.name), "shape", ())
        for axis, (dim, size) in enumerate(zip(value.shape or (None,) * len(shape), shape, strict=False)):
            if not isinstance(dim, int) or dim < 0:
                by_symbol.setdefault(dim if isinstance(dim, str) else (value, axis), []).append(
                    (value.name, axis)
                )
                by_size.setdefault(size, []).append((value.name, axis))
    return list(dict.fromkeys(map(tuple, (*by_symbol.values(), *by_size.values()))))


def may_broadcast(model: Model, feed: Feed) -> bool:
    """Whether an open axis has the size 1, other than as the batch of all inputs."""
    ones = {axis for axes in open_axes(model, feed) for name, axis in axes if feed[name].shape[axis] == 1}
    is_one_sample = all(np.shape(array)[:1] in ((), (1,)) for array in feed.values())
    return bool(ones - {0} if is_one_sample else ones)


def may_be_empty(models: Iterable[Model], axes: Axes) -> bool:
    takes = takes_an_empty_batch if all(axis == 0 for _, axis in axes) else takes_any_empty_axis
    return all(takes(node.op) for model in models for node in model.graph.all_nodes())


def sizes_around(numbers: Iterable[float]) -> list[int]:
    """The sizes on both sides of each whole number, in ascending order."""
    whole = (abs(int(x)) for x in numbers if 2 <= abs(x) < MAX_SIZE and x == int(x))
    return sorted({x + offset for x in whole for offset in (-1, 0, 1)})


def numbers_in(model: Model) -> Iterator[int]:
    """The integers in a model's small constants and its attributes, and the lengths of its constants."""
    for node in model.graph.all_nodes():
        yield from _integer_attributes(node)
        for const in (value.const for value in node.inputs if value and value.const is not None):
            yield from const.shape
            if const.dtype.kind == "i" and const.dtype.itemsize > 2 and const.size <= _MAX_CONSTANT_READ:
                yield from const.numpy().ravel().tolist()


def _integer_attributes(node: Node) -> list[int]:
    lists = (x for x in node.attrs.values() if isinstance(x, list | tuple) and len(x) <= _MAX_CONSTANT_READ)
    return [x for items in lists for x in items if isinstance(x, int)]


def elements_fed(feed: Feed, axes: Axes, size: int) -> int:
    """How many elements the inputs would have, with these axes of that size."""
    shapes = (
        [size if (name, i) in axes else n for i, n in enumerate(np.shape(x))] for name, x in feed.items()
    )
    return sum(map(math.prod, shapes))


def resized(feed: Feed, sizes: Mapping[Axes, int], random: np.random.Generator) -> Feed:
    """The feed with those sizes. A longer axis gets elements drawn from the shorter, so ids stay valid."""
    arrays = dict(feed)
    for axes, size in sizes.items():
        for name, axis in axes:
            arrays[name] = _stretched(arrays[name], axis, size, random)
    return arrays


def regrouped(model: Model, feed: Feed) -> Iterator[Feed]:
    """Feeds in which one input has its elements in another shape, so that a Reshape of it still runs."""
    symbols = Counter(dim for value in model.graph.inputs for dim in value.shape or ())
    for value in model.graph.inputs:
        if isinstance(array := feed.get(value.name), np.ndarray):
            dims = enumerate(value.shape or (None,) * array.ndim)
            axes = [axis for axis, dim in dims if dim is None or (isinstance(dim, str) and symbols[dim] == 1)]
            shape = np.array(array.shape, int)
            shape[axes] = np.roll(shape[axes], 1)
            if tuple(shape) != array.shape:
                yield {**feed, value.name: array.reshape(shape)}


def _stretched(array: Array, axis: int, size: int, random: np.random.Generator) -> Array:
    if not (length := array.shape[axis]):
        return np.zeros((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    picks = np.append(np.arange(min(length, size)), random.integers(length, size=max(size - length, 0)))
    stretched = array.take(picks, axis)
    if array.dtype.kind == "f" and (array != np.rint(array)).any():  # repeats would hide the new positions
        stretched *= random.uniform(0.8, 1.2, stretched.shape).astype(array.dtype)
    return stretched


def with_sizes_of(model: Model, feed: Feed) -> Model:
    """A copy whose inputs have the feed's shapes, so that those of its values can be inferred."""
    fixed = model.copy()
    for value in fixed.graph.inputs:
        if isinstance(array := feed.get(value.name), np.ndarray):
            value.declared = value.declared._replace(shape=array.shape)
    for value in fixed.graph.all_values():
        if value.producer is not None and not all(isinstance(x, int) for x in value.declared.shape or ()):
            value.declared = value.declared._replace(shape=None)  # a stated symbol would hide the size
        value.forget_type()
    return fixed


def elements_computed(model: Model, feed: Feed, size: int) -> tuple[float, float]:
    """How many elements a run computes, and returns. Infinite if an unknown shape could be huge at `size`."""

    def count(shape: Shape | None) -> float:
        known = [dim for dim in shape or () if isinstance(dim, int)]
        is_known = shape is not None and len(known) == len(shape)
        return math.prod(known) if is_known or size <= _MAX_UNMEASURED_SIZE else math.inf

    graph = with_sizes_of(model, feed).graph
    results = (value for node in graph.all_nodes() for value in node.outputs if value.name)
    return sum(count(x.shape) for x in results), sum(count(x.shape) for x in graph.outputs)
