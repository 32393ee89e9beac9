"""Feeds whose values lie at the edges of their types."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from graphq.dialects import Trait, has_trait
from graphq.ir import Array, Model, Node, Value
from graphq.numerics import NOTHING, Assumptions
from graphq.numerics.edges import Edge, edge_values
from graphq.runtime.hazards import is_defined_on_nan
from graphq.runtime.session import Feed

_SPREADS = ("dense", "one", "negative", "positive")
"""One value throughout, or one hard input alone, keeps the original in range where a rewrite may not be."""

_ALL_OPERANDS_STEER = {"ConstantOfShape", "Loop", "Range", "AffineGrid", "Fill"}
_FLOATS_STEER = {"Resize", "Upsample", "OneHot"}
_TAKE_INTEGERS_AS_DATA = {"CastLike", "Concat", "Einsum", "Gemm", "MatMul"}


def hard_feeds(
    models: Sequence[Model],
    base: Feed,
    names: Iterable[str],
    random: np.random.Generator,
    count: int,
    assumes: Assumptions = NOTHING,
) -> list[Feed]:
    """Up to `count` feeds that are like `base`, but for hard values in the named inputs.

    Inputs that decide a size, an index or a number of iterations keep their values. NaN is fed only if
    the first model, the original, is defined on it.
    """
    spared = {name for model in models for name in steering_inputs(model)}
    chosen = [x for x in names if x not in spared and _is_number(base[x]) and base[x].size]
    if not chosen:
        return []
    edges = [edge for edge in Edge if edge.is_finite or not assumes.finite]
    if not all(is_defined_on_nan(node) for node in models[0].graph.all_nodes()):
        edges = [edge for edge in edges if edge is not Edge.NAN]
    divisors = {node.input(1).name for model in models for node in signed_divisions(model)}

    def harden(name: str, edge: Edge, spread: str) -> Array:
        plain, options = base[name], edge_values(edge, base[name].dtype)
        if spread == "cancelling":
            options = options[[options.argmin() if chosen.index(name) % 2 else options.argmax()]]
        if spread in ("negative", "positive") and (signed := (options < 0) == (spread == "negative")).any():
            options = random.choice(options[signed], 1)
        hard = np.asarray(options[random.integers(len(options), size=plain.shape)])
        if spread == "one":
            hard = np.where(random.random(plain.shape) < max(0.4, 1 / plain.size), hard, plain)
        return hard

    def feed(edge: Edge, spread: str) -> Feed:
        changed = [chosen[random.integers(len(chosen))]] if spread == "one" else chosen
        made = {**base, **{name: harden(name, edge, spread) for name in changed}}
        return made | {x: np.where(made[x] == -1, -3, made[x]) for x in divisors.intersection(chosen)}

    spreads = _SPREADS + ("cancelling",) * (len(chosen) > 1)
    return list(itertools.starmap(feed, itertools.islice(_turns(edges, spreads, random), count)))


def _turns(
    edges: list[Edge], spreads: Sequence[str], random: np.random.Generator
) -> Iterator[tuple[Edge, str]]:
    """Every edge once before any comes again, in another spread."""
    offsets = random.integers(len(spreads), size=len(edges))
    while True:
        yield from ((edge, spreads[x % len(spreads)]) for edge, x in zip(edges, offsets, strict=True))
        offsets += 1


def _is_number(array: Array) -> bool:
    return isinstance(array, np.ndarray) and (array.dtype.kind in "iuf" or array.dtype.name == "bfloat16")


def steering_inputs(model: Model) -> set[str]:
    """The inputs in which a hard value could exhaust the memory, loop for hours or end the process."""
    pending = [x for node in model.graph.all_nodes() for x in _steering_operands(node, model) if x]
    pending += [x.input(0) for x in _trapping_divisions(model) if x.input(1) not in model.graph.inputs]
    seen = set(pending)
    while pending:
        value = pending.pop()
        node = value.producer or (value.graph.owner if value.const is None else None)
        if node is not None and node.op.name not in ("Shape", "Size"):
            pending += (new := set(node.dependencies) - seen)
            seen |= new
    return {value.name for value in model.graph.inputs if value in seen}


def _steering_operands(node: Node, model: Model) -> Iterable[Value | None]:
    name = node.op.name
    if name in _ALL_OPERANDS_STEER or (model.functions and node.op.domain):
        return node.inputs[:2] if name == "Loop" else node.inputs
    if name in _TAKE_INTEGERS_AS_DATA or has_trait(node.op, Trait.ELEMENTWISE):
        return ()
    others = (x for x in node.inputs[1:] if x and x.const is None)
    return [x for x in others if name in _FLOATS_STEER or x.dtype in (None, np.int32, np.int64)]


def _trapping_divisions(model: Model) -> list[Node]:
    """The divisions that may meet the least integer over -1, on which the processor ends the process."""
    divisions = signed_divisions(model)
    return [x for x in divisions if x.input(1).const is None or (x.input(1).numpy() == -1).any()]


def signed_divisions(model: Model) -> list[Node]:
    nodes = model.graph.all_nodes()
    return [x for x in nodes if x.is_op("Div", "Mod") and x.input(1).dtype in (np.int32, np.int64)]
