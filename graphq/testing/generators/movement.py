"""Operators that rearrange, select, repeat or join elements."""

import numpy as np

from graphq.testing.site import Site, generator

_END = np.iinfo(np.int64).max


def axis_of(site: Site, rank: int, name: str = "axis", *, optional: bool = True) -> int:
    """Set the attribute to any axis, and give that axis counted from the front."""
    site.require(rank > 0)
    options = [*range(rank), *range(-rank * (site.opset >= 11), 0), *[None] * optional]
    if site.is_solved and not site.chance(0.1):
        options = [rank - 1, *[-1] * 3 * (site.opset >= 11)]
    axis: int = site.attribute(name, options) or 0
    site.require(-rank <= axis < rank)
    return axis % rank


@generator("Transpose")
def transpose(site: Site) -> None:
    fixed = site.fixed("perm")
    wanted = site.shape(1) if fixed is None else site.shape(len(fixed), len(fixed))
    perm = _permutation(site, len(wanted)) if fixed is None else list(fixed)
    x = site.operand(0, [wanted[axis] for axis in np.argsort(perm)])
    if x.rank != len(perm):
        perm = _permutation(site, x.rank)
    earlier = [p for p in site.grower.attributes.get("perm", ()) if len(p) == x.rank]
    if earlier and fixed is None and site.chance(site.grower.alike):
        perm = np.argsort(earlier[-1]).tolist() if site.chance(0.7) else earlier[-1]
    site.require(perm)
    site.attribute("perm", [perm, perm, None] if perm == sorted(perm, reverse=True) else [perm])


def _permutation(site: Site, rank: int) -> list[int]:
    if rank > 2 and site.chance(0.3):
        batch = range(rank - 2)  # a rule that looks for transposed matrices may overlook that these move
        return [*(site.shuffled(batch) if rank > 3 and site.chance(0.5) else batch), rank - 1, rank - 2]
    return site.shuffled(range(rank)[::-1])


@generator("Concat")
def concat(site: Site) -> None:
    count = site.count((2, 1, 2, 3, 2, 4))
    if (contents := site.wanted.contents) is not None and contents.ndim == 1 and contents.size >= count:
        for index, part in enumerate(np.array_split(contents, count)):
            site.parameter(index, part, contents.dtype)
        site.attribute("axis", [0])
        return
    first, *others = site.hardest_first(range(count))
    shape = list(site.operand(first, site.shape(1)).shape)
    axis = axis_of(site, len(shape), optional=False)
    for index in others:
        shape[axis] = site.choose((shape[axis], site.size()))
        site.operand(index, shape)


@generator("Split")
def split(site: Site) -> None:
    count = site.results = max(2 if site.is_solved else site.choose((2, 2, 1, 3)), site.results)
    shape = list(site.shape(1))
    axis = axis_of(site, len(shape))
    shape[axis] *= count
    x = site.operand(0, shape)
    site.require(x.rank == len(shape) and x.shape[axis] >= count)
    if site.has(1) or (site.is_free("split") and site.chance(0.6)):
        length = x.shape[axis]
        cuts = [length * part // count for part in range(1, count)]
        if not site.is_solved and length > 1:
            cuts = sorted(
                np.random.default_rng(site.seed()).permutation(range(1, length))[: count - 1].tolist()
            )
        site.integers("split", 1, np.diff([0, *cuts, x.shape[axis]]).tolist())
    else:
        site.results = site.attribute("num_outputs", [count]) or count


@generator("Slice")
def strided_slice(site: Site) -> None:
    x = site.operand(0, site.shape(1))
    given = site.given(3)
    named = site.has(3) or site.is_free("axes")
    axes = site.axes(x.rank) if named else list(range(site.choose(range(x.rank + 1)) or x.rank))
    if given is not None:
        axes = [int(axis) for axis in given.flat]
    site.require(all(-x.rank <= axis < x.rank for axis in axes))
    strided, whole = site.has(4), site.chance(0.3)
    steps = [site.choose((1, 1, 1, 2, -1)) if strided else 1 for _ in axes]
    spans = [_span(site, x.shape[axis], step, whole) for axis, step in zip(axes, steps, strict=True)]
    site.integers("starts", 1, [start for start, _ in spans])
    site.integers("ends", 2, [end for _, end in spans])
    if named:
        site.integers("axes", 3, axes)
    if strided:
        site.parameter(4, steps)


def _span(site: Site, size: int, step: int, whole: bool) -> tuple[int, int]:
    if site.is_solved and step == 1 and not site.chance(0.1):
        return site.choose(((0, size // 2), (size // 2, _END), (size // 2, size)))
    if not size or (site.grower.record.focus.size == 0 and site.chance(0.3)):
        return site.choose(((0, 0), (1, 1), (size, _END), (-1, 0), (0, _END)))
    start = 0 if whole else site.choose(range(size))
    end = size if whole else site.choose(range(size, start, -1))
    if step < 0:
        return site.choose((end - 1, end - 1 - size)), start - 1 if start else -_END
    hints = site.grower.hints
    mentioned = [int(x) for x in (*hints.numbers, *hints.large) if size < x < _END][-3:]
    past_the_end = (size, _END, size + 1, 2**31 - 1, *mentioned) if end == size else (end, end - size)
    return site.choose((start, start, start - size, start or -size - 1)), site.choose(past_the_end)


@generator("Tile")
def tile(site: Site) -> None:
    x = site.operand(0, site.shape(1, 3))
    site.parameter(1, [site.choose((1, 1, 2, 3)) for _ in x.shape])


@generator("Pad")
def pad(site: Site) -> None:
    x = site.operand(0, site.shape(1))
    mode = site.attribute("mode", [None, None, "constant", "edge", "reflect", *["wrap"] * (site.opset >= 19)])
    named = site.has(3)
    axes = site.axes(x.rank) if named else range(x.rank)
    first_padded = site.choose((2, 2, 0, 0, x.rank)) if x.rank > 2 else site.choose((0, 0, 0, x.rank))
    amounts = (0, 1, 1, 2, *[-1] * site.chance(0.2)) if mode == "constant" else (0, 1)
    pads = [site.choose(amounts) if axis % x.rank >= first_padded else 0 for axis in (*axes, *axes)]
    site.require(
        mode not in ("reflect", "wrap")
        or all(n < x.shape[axis] for n, axis in zip(pads, (*axes, *axes), strict=True))
    )
    site.integers("pads", 1, pads)
    site.attribute("value", [None, 0.0, 1.5])
    if site.has(2):
        site.operand(2, (), weight=True)
    if named:
        site.parameter(3, axes)


@generator("Trilu")
def trilu(site: Site) -> None:
    site.operand(0, site.shape(2))
    site.attribute("upper", [None, 0])
    if site.has(1):
        site.parameter(1, site.choose((0, 1, -1)))


@generator("DepthToSpace", "SpaceToDepth")
def move_blocks(site: Site) -> None:
    block = site.attribute("blocksize", [2, 2, 1])
    batch, channels, height, width = site.shape(4, 4)
    if site.op.name == "DepthToSpace":
        site.operand(0, (batch, channels * block**2, height, width))
        site.attribute("mode", [None, "CRD"])
    else:
        site.operand(0, (batch, channels, height * block, width * block))


@generator("Resize")
def resize(site: Site) -> None:
    x = site.operand(0, site.shape(4, 4))
    site.require(x.rank == 4)
    if site.attribute("mode", [None, "nearest", "linear", "cubic"]) != "nearest":
        site.attribute("antialias", [None, None, 1])
    site.attribute(
        "coordinate_transformation_mode", [None, "asymmetric", "align_corners", "pytorch_half_pixel"]
    )
    site.attribute("nearest_mode", [None, "floor", "ceil", "round_prefer_ceil"])
    scales = [1, 1, site.choose((1, 2, 1.5, 0.5, 1.1)), site.choose((1, 2, 3))]
    by_sizes = site.has(3)
    if 11 <= site.opset < 13:  # these two could not yet be left out
        site.parameter(1, [], np.float32)
        site.parameter(2, [], np.float32)
    if by_sizes:
        site.parameter(3, np.maximum(np.multiply(x.shape, scales), 1))
    else:
        site.parameter(2 if site.opset >= 11 else 1, scales, np.float32)
