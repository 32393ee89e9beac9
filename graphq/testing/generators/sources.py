"""Operators that make values of their own: constants, random numbers, and the choice between two graphs."""

import numpy as np

from graphq.ir import Graph, Op, Port, Tensor, Type
from graphq.rewrite import v
from graphq.testing.contents import ANY, draw_constant
from graphq.testing.site import Site, Wish, generator


@generator("Constant")
def constant(site: Site) -> None:
    wanted, contents = site.wanted, site.wanted.contents
    if contents is None:
        dtype = site.grower.favourite if wanted.dtype is None else wanted.dtype
        contents = draw_constant(site, dtype, site.shape(), ANY, site.grower.hints.numbers)
    site.attrs.setdefault("value", Tensor(contents))


@generator("RandomNormalLike", "RandomUniformLike")
def random_like(site: Site) -> None:
    """Only with a seed do two sessions draw the same numbers."""
    site.operand(0, None, np.float32)
    site.attrs.setdefault("seed", 1.0)
    for name, number in (("mean", 1.0), ("scale", 0.5), ("low", -1.0), ("high", 3.0)):
        site.attribute(name, [None, number])


@generator("If")
def branch(site: Site) -> None:
    """Each body applies one operator to a value from the graph around it."""
    site.operand(0, (), bool)
    grower = site.grower
    x = grower.grow_apart(v.x, Wish(np.dtype(np.float32), site.shape()), grower.fresh_place())
    for name, operators in (("then_branch", ("Identity", "Neg")), ("else_branch", ("Abs", "Neg"))):
        body = site.attrs[name] = Graph(grower.graph.context, name)
        result = body.add(Op("", site.choose(operators)), [x.value]).output
        body.set_outputs([result], [Port(result.name, Type(x.dtype))])
