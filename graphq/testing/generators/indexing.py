"""Operators that read or write elements at given positions, or find such positions."""

import numpy as np

from graphq.testing.generators.movement import axis_of
from graphq.testing.site import Site, generator

_REDUCTIONS = (None, None, "add", "mul")
_MAX_SHORT_SIZE = 64
"""Along a longer axis the last positions matter most, since a narrow type cannot hold them."""


@generator("Gather", "GatherElements")
def gather(site: Site) -> None:
    if (contents := site.wanted.contents) is not None and contents.size == 1 and site.op.name == "Gather":
        given = site.given(1)  # one size is picked from a shape
        index = site.choose((0, 1)) if given is None else int(given.flat[0])
        sizes = [site.size() for _ in range(max(index + 1, -index, 3))]
        sizes[index] = contents.item()
        site.parameter(0, sizes, contents.dtype)
        site.parameter(1, np.full(contents.shape, index))
        return
    x = site.operand(0, site.shape(1))
    site.require(x.rank)
    if max(x.shape) > _MAX_SHORT_SIZE and site.chance(0.8):
        site.attribute("axis", [x.shape.index(max(x.shape))])
    size = x.shape[axis_of(site, x.rank)]
    shape = x.shape if site.op.name == "GatherElements" else site.choose(((), (1,), (2,), (size,), (2, 2)))
    if shape == (size,) and site.chance(0.5):
        site.parameter(1, range(size))
    else:
        first = size - 2 if size > _MAX_SHORT_SIZE and site.chance(0.8) else -size * (site.opset >= 11)
        site.operand(1, shape, np.int64, between=(first, size - 1), weight=True)


@generator("GatherND")
def gather_nd(site: Site) -> None:
    x = site.operand(0, site.shape(1))
    site.require(x.rank)
    depth = site.choose(range(1, x.rank + 1))
    site.operand(1, (site.size(), depth), between=(0, min(x.shape[:depth]) - 1), weight=True)


@generator("ScatterND")
def scatter_nd(site: Site) -> None:
    """No position comes twice, since the order of the updates is open."""
    x = site.operand(0, site.shape(1))
    site.require(x.rank and x.size)
    depth = site.choose(range(1, x.rank + 1))
    places = np.argwhere(np.ones(x.shape[:depth]))
    if site.chance(0.6):
        places = np.random.default_rng(site.seed()).permutation(places)[: site.size()]
    indices = site.parameter(1, places)
    site.operand(2, (*indices.shape[:-1], *x.shape[indices.shape[-1] :]))
    site.attribute("reduction", _REDUCTIONS)


@generator("ScatterElements")
def scatter_elements(site: Site) -> None:
    x = site.operand(0, site.shape(1))
    axis = axis_of(site, x.rank)
    order = np.random.default_rng(site.seed()).random(x.shape).argsort(axis)
    indices = site.parameter(1, order.take(range(site.choose(range(1, x.shape[axis] + 1))), axis))
    site.operand(2, indices.shape)
    site.attribute("reduction", _REDUCTIONS)


@generator("NonZero")
def nonzero(site: Site) -> None:
    site.operand(0, site.shape(1, 3))


@generator("OneHot")
def one_hot(site: Site) -> None:
    depth = site.choose((3, 2, 1, 4))
    indices = site.operand(0, site.shape(1, 3), np.int64, between=(-depth * (site.opset >= 11), depth))
    site.parameter(1, depth)
    site.parameter(2, site.choose(([0, 1], [2, -1])), np.float32)
    site.attribute("axis", [None, *range(indices.rank + 1)])
