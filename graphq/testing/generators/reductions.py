"""Operators that work along axes."""

from graphq.testing.generators.movement import axis_of
from graphq.testing.site import Site, generator


@generator("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2")
@generator("ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp")
def reduce(site: Site) -> None:
    x = site.operand(0, site.shape(1))
    site.attribute("keepdims", [None, 1, 0])
    if site.has(1) or (site.is_free("axes") and not site.chance(0.15)):
        is_empty = not site.knows("axes") and site.chance(0.1)
        site.integers("axes", 1, [] if is_empty else site.axes(x.rank))
        site.attribute("noop_with_empty_axes", [None, None, 1])
    else:
        site.attribute("noop_with_empty_axes", [None, None, 1])


@generator("ArgMax", "ArgMin")
def position_of_extreme(site: Site) -> None:
    axis_of(site, site.operand(0, site.shape(1)).rank)
    site.attribute("keepdims", [None, 0])
    site.attribute("select_last_index", [None, 1])


@generator("Softmax", "LogSoftmax", "Hardmax", "LpNormalization")
def along_an_axis(site: Site) -> None:
    axis_of(site, site.operand(0, site.shape(1)).rank)
    site.attribute("p", [None, 1])


@generator("CumSum")
def cumulative_sum(site: Site) -> None:
    x = site.operand(0, site.shape(1))
    site.parameter(1, site.axes(x.rank, most=1)[0])
    site.attribute("exclusive", [None, 1])
    site.attribute("reverse", [None, 1])


@generator("TopK")
def top_k(site: Site) -> None:
    x = site.operand(0, site.shape(1))
    k = site.choose(range(1, x.shape[axis_of(site, x.rank)] + 1))
    if site.knows("k"):
        site.attribute("k", [k])
    else:
        site.parameter(1, [k])
    site.attribute("largest", [None, 0])
    site.results = 2
