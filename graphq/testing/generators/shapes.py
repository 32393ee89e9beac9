"""Operators that change a shape and no order, or that compute with shapes."""

import math

import numpy as np

from graphq.ir import Tensor
from graphq.testing.generators.elementwise import broadcastable
from graphq.testing.site import Site, Sizes, generator


def regrouped(site: Site, shape: Sizes) -> Sizes:
    """Another shape with as many elements, or the same."""
    at = site.choose(range(len(shape) + 1))
    match site.choose(("same", "merge", "split", "one", "shuffle", "flat", "merge")):
        case "merge" if len(shape) > 1:
            at = min(at, len(shape) - 2)
            return (*shape[:at], shape[at] * shape[at + 1], *shape[at + 2 :])
        case "split" if at < len(shape) < 5:
            factor = site.choose([n for n in range(2, shape[at]) if shape[at] % n == 0] or [1])
            return (*shape[:at], factor, shape[at] // factor, *shape[at + 1 :])
        case "one" if len(shape) < 5:
            return (*shape[:at], 1, *shape[at:])
        case "shuffle":
            return tuple(site.shuffled(shape))
        case "flat":
            return (math.prod(shape),)
    return shape


@generator("Identity")
def identity(site: Site) -> None:
    site.grow(0, site.wanted._replace(dtype=site.dtype(0), shape=site.shape()))


@generator("Reshape")
def reshape(site: Site) -> None:
    given = site.given(1)
    target = site.shape() if given is None else tuple(int(n) if n > 0 else site.size() for n in given.flat)
    x = site.operand(0, regrouped(site, target))
    if x.size != math.prod(target):
        target = regrouped(site, x.shape)
    dims = list(target)
    copies = not site.attribute("allowzero", [None, None, 1])
    if site.is_solved:  # an exporter spells all its targets in one way
        if not (styles := site.grower.attributes.setdefault("target", [])):
            styles.append((site.choose((2, 0, 2, 1)), site.choose((None, None, None, -1, -2, 1))))
        leading, inferred = styles[0][0] * copies, styles[0][1]
        dims = [0 if i < leading and x.shape[: i + 1] == target[: i + 1] else n for i, n in enumerate(dims)]
        if inferred is not None and len(dims) > 1:
            dims[inferred] = -1
    else:
        if copies and site.chance(0.3):
            dims = [0 if x.shape[i : i + 1] == (n,) and site.chance(0.7) else n for i, n in enumerate(dims)]
        if dims and site.chance(0.3):
            dims[site.choose(range(len(dims)))] = -1
    site.parameter(1, dims)


@generator("Flatten")
def flatten(site: Site) -> None:
    x = site.operand(0, regrouped(site, site.shape(1)))
    site.attribute("axis", [None, *range(x.rank + 1), *range(-x.rank * (site.opset >= 11), 0)])


@generator("Squeeze")
def squeeze(site: Site) -> None:
    shape = list(site.shape(0, 3))
    given = site.fixed("axes") if site.knows("axes") else site.given(1)
    axes = site.axes(len(shape) + 1, most=site.choose((1, 1, 2))) if given is None else list(given)
    for axis in sorted(axis % (len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    x = site.operand(0, shape)
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    site.require(ones)
    if site.is_free("axes") or site.has(1):
        earlier = [x for x in site.grower.attributes.get("axes", ()) if max(x) < len(shape)]
        if earlier and site.chance(site.grower.alike):
            site.integers("axes", 1, site.choose(earlier))
        else:
            site.integers("axes", 1, [ones[i] - x.rank * (i < 0) for i in site.axes(len(ones))])


@generator("Unsqueeze")
def unsqueeze(site: Site) -> None:
    if (contents := site.wanted.contents) is not None and contents.shape == (1,):
        site.parameter(0, contents[0], contents.dtype)
        site.integers("axes", 1, [0])
        return
    wanted = site.shape(0, 4)
    ones = [axis for axis, size in enumerate(wanted) if size == 1]
    axes = [ones[i] - len(wanted) * (i < 0) for i in site.axes(len(ones))] if ones else []
    kept = tuple(size for i, size in enumerate(wanted) if i not in axes and i - len(wanted) not in axes)
    x = site.operand(0, kept)
    if not axes or x.shape != kept:
        count = site.choose((1, 1, 2))
        negative = site.chance(0.3) and site.opset >= 11
        axes = site.shuffled(range(-x.rank - count, 0) if negative else range(x.rank + count))[:count]
    site.integers("axes", 1, axes)


@generator("Expand")
def expand(site: Site) -> None:
    given = site.given(1)
    target = site.shape() if given is None else tuple(map(int, given.flat))
    narrower = broadcastable(site, target, may_grow=False) if site.chance(0.7) else target
    x = site.operand(0, narrower)
    site.parameter(
        1, target if x.shape == narrower and not site.chance(0.3) else broadcastable(site, x.shape)
    )


@generator("Shape")
def shape_of(site: Site) -> None:
    contents = site.wanted.contents
    if contents is not None:
        site.operand(0, np.maximum(contents.ravel(), site.grower.record.focus.size != 0).tolist())
        return
    x = site.operand(0, [site.size() for _ in range(site.choose((2, 1, 3, 4)))])
    site.attribute("start", [None, None, *range(-x.rank - 1, x.rank)])
    site.attribute("end", [None, None, *range(1 - x.rank, x.rank + 2)])


@generator("Size")
def size_of(site: Site) -> None:
    site.operand(0, [site.size() for _ in range(site.choose((2, 1, 3, 0)))])


@generator("ConstantOfShape")
def constant_of_shape(site: Site) -> None:
    site.parameter(0, site.shape(1))
    dtype = site.grower.favourite if site.wanted.dtype is None else site.wanted.dtype
    options = [Tensor([number], dtype) for number in (1, 0, 2)]
    site.attribute("value", [*options, None] if dtype == np.float32 else options)


@generator("Range")
def arithmetic_range(site: Site) -> None:
    dtype, start, step = site.dtype(0), site.choose((0, 1, -2)), site.choose((1, 1, 2, -1))
    for index, number in enumerate((start, start + step * site.shape(1, 1)[0], step)):
        site.parameter(index, number, dtype)
