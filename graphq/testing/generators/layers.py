"""Products, convolutions, pools and normalizations."""

import math

from graphq.testing.generators.elementwise import broadcastable
from graphq.testing.generators.movement import axis_of
from graphq.testing.site import Operand, Site, generator

_EPSILONS = (None, 1e-3, 0.1, 1e-5, 1e-6, 1e-12)
_EQUATIONS = ("ij,jk->ik", "bij,bjk->bik", "bhid,bhjd->bhij", "ij,kj->ik", "i,j->ij", "ij->ji", "ij->i")
_FACTORS = (None, None, 1.0, 0.5, 2.0, -1.0)


@generator("MatMul", "MatMulInteger")
def matmul(site: Site) -> None:
    *batch, columns = site.shape(1)
    a = site.operand(0, (*batch, site.size()))
    site.require(a.rank)
    inner = a.shape[-1]
    shapes = [(inner, columns)] * 3 + [(*a.shape[:-2], inner, columns)] * 2 + [(inner,), (1, inner, columns)]
    b = site.operand(1, site.choose(shapes), weight=site.chance(0.6))
    for index, factor in ((2, a), (3, b)):
        if site.has(index):
            site.operand(index, (), factor.dtype, weight=True)


@generator("Gemm")
def gemm(site: Site) -> None:
    rows, columns = site.shape(2, 2)
    order_a, order_b = (-1 if site.attribute(name, [None, 1]) else 1 for name in ("transA", "transB"))
    a = site.operand(0, (rows, site.size())[::order_a])
    site.require(a.rank == 2)
    rows, inner = a.shape[::order_a]
    b = site.operand(1, (inner, columns)[::order_b], weight=True)
    site.require(b.rank == 2)
    columns = b.shape[::order_b][1]
    if site.opset < 11 or site.has(2):
        shape = broadcastable(site, (rows, columns), may_grow=False) if site.chance(0.5) else (columns,)
        site.operand(2, shape, weight=True)
    site.attribute("alpha", _FACTORS)
    site.attribute("beta", (*_FACTORS, 0.0))


def _image(site: Site, channels: int | None = None) -> Operand:
    lengths = (
        len(x) // (1 + (name == "pads")) for name, x in site.attrs.items() if isinstance(x, list | tuple)
    )
    rank = next(lengths, 0) + 2
    batch, wanted_channels, *sides = (
        site.shape(rank, rank) if rank > 2 else site.shape(3, 4 + (site.grower.record.focus.rank == 5))
    )
    x = site.operand(
        0, (batch, channels or wanted_channels, *(max(side, site.choose((3, 4, 1))) for side in sides))
    )
    site.require(x.rank >= 3)
    return x


def _window(site: Site, x: Operand, *, dilated: bool = True) -> list[int]:
    """Set the attributes of a sliding window, and give its size."""
    sides = x.shape[2:]
    drawn = (min(site.choose((1, 2, 3) if side < 5 else (1, 2, 3, 5, 5)), side) for side in sides)
    kernel = list(site.fixed("kernel_shape") or drawn)
    site.require(len(kernel) == len(sides))

    def vary(name: str, options: list[tuple[int, ...]]) -> None:
        if site.is_free(name) and site.chance(0.4):
            site.attribute(name, [[site.choose(each) for each in options]])

    vary("strides", [(1, 2)] * len(sides))
    if site.attribute("auto_pad", [None] * 7 + ["SAME_UPPER", "SAME_LOWER", "VALID"]) in (None, "NOTSET"):
        vary("pads", [(0, size // 2) for size in kernel * 2])
        if dilated:
            vary(
                "dilations",
                [(1, 1 + (2 * size - 1 <= side)) for size, side in zip(kernel, sides, strict=True)],
            )
    return kernel


@generator("Conv", "ConvTranspose", "ConvInteger")
def conv(site: Site) -> None:
    x = _image(site, site.size() * (site.fixed("group") or 1))
    channels = x.shape[1]
    group = site.attribute("group", [None, None, *(n for n in range(1, channels + 1) if channels % n == 0)])
    kernel, filters = _window(site, x), site.choose((1, 2, 3, channels))
    site.attribute("kernel_shape", [None, kernel])
    transposed = site.op.name == "ConvTranspose"
    site.attribute(
        "output_padding", [None, [stride - 1 for stride in site.attrs.get("strides", [1] * len(kernel))]]
    )
    shape = (channels, filters) if transposed else (filters * group, channels // group)
    w = site.operand(1, (*shape, *kernel), weight=True)
    site.require(w.rank == x.rank and (w.shape[0] if transposed else w.shape[1] * group) == channels)
    if site.op.name == "ConvInteger":
        for index in filter(site.has, (2, 3)):
            site.operand(index, (), weight=True)
    elif site.has(2):
        site.operand(2, (w.shape[1] * group if transposed else w.shape[0],), weight=True)


@generator("MaxPool", "AveragePool", "LpPool")
def pool(site: Site) -> None:
    x = _image(site)
    site.attribute("kernel_shape", [_window(site, x, dilated=site.knows("dilations"))])
    site.attribute("ceil_mode", [None, None, None, 1])
    site.attribute("count_include_pad", [None, 1])
    site.attribute("p", [None, 1])
    if site.op.name == "MaxPool" and site.opset >= 8 and site.chance(0.1):
        site.results = 2


@generator("GlobalAveragePool", "GlobalMaxPool")
def global_pool(site: Site) -> None:
    _image(site)


def _epsilon(site: Site) -> None:
    site.attribute("epsilon", [*_EPSILONS, *(x for x in site.grower.hints.numbers if 1e-12 <= x < 1e-3)])


@generator("BatchNormalization", "InstanceNormalization")
def normalize_channels(site: Site) -> None:
    least_rank = 2 if site.op.name == "BatchNormalization" else 3
    x = site.operand(0, site.shape(least_rank))
    site.require(x.rank >= least_rank)
    for index in (1, 2) if least_rank == 3 else (1, 2, 3, 4):
        between = (1e-2, math.inf) if index == 4 else (-math.inf, math.inf)
        site.operand(index, x.shape[1:2], x.dtype, between=between, weight=True)
    _epsilon(site)


@generator("GroupNormalization")
def normalize_groups(site: Site) -> None:
    x = site.operand(0, site.shape(3))
    site.require(x.rank >= 3)
    channels = x.shape[1]
    site.attribute("num_groups", [n for n in range(1, channels + 1) if channels % n == 0])
    for index in (1, 2):
        site.operand(index, (channels,), weight=True)
    _epsilon(site)


@generator("Einsum")
def einsum(site: Site) -> None:
    count = site.count((2, 1))
    written = [x for x in (*site.grower.hints.words, *_EQUATIONS) if "->" in x and x.count(",") == count - 1]
    equation, sizes = site.attribute("equation", written), dict[str, int]()
    for index, term in enumerate(equation.replace(" ", "").replace("...", "?").partition("->")[0].split(",")):
        wanted = [sizes.get(letter) or sizes.setdefault(letter, site.size()) for letter in term]
        sizes.update(zip(term, site.operand(index, wanted).shape, strict=False))


@generator("LayerNormalization", "RMSNormalization")
def normalize_rows(site: Site) -> None:
    x = site.operand(0, site.shape(1))
    shape = x.shape[axis_of(site, x.rank) :]
    site.operand(1, shape, x.dtype, weight=True)
    if site.has(2):
        site.operand(2, shape, weight=True)
    if site.op.name == "LayerNormalization" and x.dtype == "float32" and site.chance(0.1):
        site.results = 3
    _epsilon(site)
