"""Undoing the changes to an operator that a comparison of its schemas does not show.

Each function edits the draft of the older node, or gives a value that replaces the node.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphq.formats.onnx.inference.symbols import TO_THE_END
from graphq.ir import Node, Value
from graphq.ir.types import is_float
from graphq.rewrite import Builder
from graphq.rewrite.editing import stage

_FIRST_OPSET_WITH_RESIZE = 10
_FIRST_OPSET_WITH_NEGATIVE_AXES = 11
_IMAGE_RANK = 4


class NoOlderForm(Exception):
    """Why a node cannot be restated."""


@dataclass
class Draft:
    """The operands and attributes of a node on its way to an older opset."""

    b: Builder
    operands: list[Value | None]
    attrs: dict[str, Any]
    defaults: Mapping[str, Any]
    """The attributes' defaults in the newer opset."""

    @property
    def node(self) -> Node:
        return self.b.root

    def attribute(self, name: str) -> Any:
        return self.attrs.get(name, self.defaults.get(name))

    def rank(self) -> int:
        if (rank := self.node.input(0).rank) is None:
            raise NoOlderForm("the rank of its operand is unknown")
        return rank

    def require(self, index: int, filler: np.ndarray[Any, Any]) -> None:
        """Give an operand that has since become optional."""
        self.operands += [None] * (index + 1 - len(self.operands))
        self.operands[index] = self.operands[index] or self.b.constant(filler)


def _constant(draft: Draft) -> Value | None:
    """A Constant could hold nothing but a tensor."""
    tensor = draft.node.output.const
    return None if "value" in draft.attrs or tensor is None else draft.b.constant(tensor)


def _dft(draft: Draft) -> None:
    draft.require(2, np.array(draft.rank() - 2))


def _dropout(draft: Draft) -> None:
    """The ratio has no effect outside training, which the older form cannot do."""
    if any(map(draft.node.graph.is_used, draft.node.outputs[1:])):
        raise NoOlderForm("its mask is not defined there")
    draft.operands[1:2] = [None]


def _gather(draft: Draft) -> None:
    """An index could not count from the end."""
    data, indices = draft.node.input(0), draft.node.input(1)
    if indices.const is not None and ((array := indices.numpy()) < 0).any():
        size = data.shape[draft.attribute("axis")] if data.shape else None
        if not isinstance(size, int):
            raise NoOlderForm("it counts from the end of an axis of unknown size")
        draft.operands[1] = draft.b.constant(array % size, array.dtype)


def _gemm(draft: Draft) -> None:
    draft.require(2, np.zeros(1, draft.node.input(0).dtype or draft.node.input(1).dtype))


def _grid_sample(draft: Draft) -> None:
    if draft.rank() != _IMAGE_RANK:
        raise NoOlderForm("only images can be sampled there")
    draft.attrs["mode"] = {"linear": "bilinear", "cubic": "bicubic"}.get(
        mode := draft.attribute("mode"), mode
    )


def _mod(draft: Draft) -> None:
    if is_float(draft.node.input(0).dtype) and not draft.attribute("fmod"):
        raise NoOlderForm("floats need fmod=1 there")


def _pool(draft: Draft) -> None:
    """With `ceil_mode`, a last window that starts in the padding was kept, and is now dropped."""
    if not draft.attribute("ceil_mode") or draft.attribute("auto_pad") != "NOTSET":
        return
    kernel = np.array(draft.attrs["kernel_shape"])
    strides, dilations = (np.array(draft.attrs.get(name, 1)) for name in ("strides", "dilations"))
    before, after = np.reshape(draft.attrs.get("pads", [0] * 2 * len(kernel)), (2, -1))
    window = (kernel - 1) * dilations + 1
    if (after + strides <= window).all():  # no window can start there
        return
    sizes = [dim for dim in (draft.node.input(0).shape or ())[2:] if isinstance(dim, int)]
    if len(sizes) != len(kernel):
        raise NoOlderForm("its ceil_mode may count windows in another way there")
    spare = -(sizes + before + after - window) % strides
    drops = after + spare >= window
    if drops.any():
        if (drops != (spare > 0)).any():
            raise NoOlderForm("its ceil_mode counts windows in another way there")
        draft.attrs["ceil_mode"] = 0


def _pow(draft: Draft) -> None:
    """The exponent had the type of the base."""
    dtype, exponent = draft.node.input(0).dtype, draft.node.input(1)
    if is_float(dtype) and exponent.const is not None and exponent.dtype != dtype:
        draft.operands[1] = draft.b.constant(exponent.numpy().astype(dtype))


def _per_tensor(draft: Draft) -> None:
    if draft.node.input(1).shape not in ((), (1,)):
        raise NoOlderForm("that opset has one scale for a tensor, and none for each channel")
    draft.attrs.pop("axis", None)


def _typed_by_zero_point(draft: Draft) -> None:
    if draft.attrs.pop("output_dtype", 0):
        draft.require(2, np.zeros([x for x in draft.node.input(1).shape or () if x], draft.node.output.dtype))


def _reshape(draft: Draft) -> None:
    """Without a 0 in the target, `allowzero` has no effect. A computed size is taken not to be 0."""
    target = draft.node.input(1)
    if 0 not in (target.numpy() if target.const is not None else target.type.elements or ()):
        draft.attrs.pop("allowzero", None)


def _resize_operands(draft: Draft) -> None:
    for index in (1, 2):
        draft.require(index, np.zeros(0, np.float32))


def _resize_modes(draft: Draft) -> Value:
    """The older Resize had one way to sample, and it rounded down only while enlarging."""
    b, scales, mode = draft.b, draft.node.optional_input(2), draft.attribute("mode")
    enlarges = scales and scales.const and scales.const.size and (scales.numpy() >= 1).all()
    is_plain = mode == "linear" or (mode == "nearest" and draft.attribute("nearest_mode") == "floor")
    is_asymmetric = draft.attribute("coordinate_transformation_mode") == "asymmetric"
    if not (enlarges and is_plain and is_asymmetric) or "axes" in draft.attrs:
        raise NoOlderForm("that opset only enlarges by constant scales, with asymmetric coordinates")
    name = "Resize" if b.opset >= _FIRST_OPSET_WITH_RESIZE else "Upsample"
    return b.node(name, draft.node.input(0), scales, mode=mode).output


def _roi_align(draft: Draft) -> None:
    if draft.attribute("coordinate_transformation_mode") != "output_half_pixel":
        raise NoOlderForm("that opset lacks its half_pixel coordinates")
    del draft.attrs["coordinate_transformation_mode"]


def _shape(draft: Draft) -> Value | None:
    start, end = draft.attrs.pop("start", 0), draft.attrs.pop("end", TO_THE_END)
    if (start, end) == (0, TO_THE_END):
        return None
    return stage(draft.b, "Slice", draft.b.Shape(draft.node.input(0)), starts=[start], ends=[end]).output


def _softmax(draft: Draft) -> Value | None:
    """The older Softmax worked on all the axes from `axis` on, which is the same only for the last."""
    b, axis = draft.b, draft.attribute("axis")
    if axis == -1 or axis == draft.rank() - 1:
        draft.attrs["axis"] = axis
        return None
    perm = list(range(draft.rank()))
    perm[axis], perm[-1] = perm[-1], perm[axis]
    result = b.node(draft.node.op, b.Transpose(draft.node.input(0), perm=perm), axis=len(perm) - 1).output
    return b.Transpose(result, perm=perm)


def _space_to_depth(draft: Draft) -> Value | None:
    """The older operator ordered channels by block position first, and the mode CRD wants that last."""
    if draft.attribute("mode") != "CRD":
        return None
    b, size = draft.b, draft.attrs["blocksize"]
    result = b.SpaceToDepth(draft.node.input(0), blocksize=size)
    channels = b.Range(np.int64(0), b.Gather(b.Shape(result), 1), np.int64(1))
    return b.Gather(result, b.Reshape(b.Transpose(b.Reshape(channels, [size * size, -1])), [-1]), axis=1)


def _split(draft: Draft) -> None:
    """Parts of unequal size had to be listed."""
    if count := draft.attrs.pop("num_outputs", None):
        shape = draft.node.input(0).shape
        size = shape[draft.attribute("axis")] if shape else None
        if not isinstance(size, int):
            raise NoOlderForm("the size of the axis that it splits is unknown")
        part = -(-size // count)
        draft.require(1, np.clip(size - part * np.arange(count, dtype=np.int64), 0, part))


CHANGES: dict[str, list[tuple[int, Callable[[Draft], Value | None]]]] = {
    **{name: [(22, _pool)] for name in ("AveragePool", "LpPool", "MaxPool")},
    "Constant": [(12, _constant)],
    "DequantizeLinear": [(13, _per_tensor)],
    "DFT": [(20, _dft)],
    "Dropout": [(12, _dropout)],
    "Gather": [(_FIRST_OPSET_WITH_NEGATIVE_AXES, _gather)],
    "Gemm": [(11, _gemm)],
    "GridSample": [(20, _grid_sample)],
    "Hardmax": [(13, _softmax)],
    "LogSoftmax": [(13, _softmax)],
    "Mod": [(28, _mod)],
    "Pow": [(12, _pow)],
    "QuantizeLinear": [(21, _typed_by_zero_point), (13, _per_tensor)],
    "Reshape": [(14, _reshape)],
    "Resize": [(13, _resize_operands), (11, _resize_modes)],
    "RoiAlign": [(16, _roi_align)],
    "Shape": [(15, _shape)],
    "Softmax": [(13, _softmax)],
    "SpaceToDepth": [(28, _space_to_depth)],
    "Split": [(18, _split)],
}
"""By operator, the opset that brought each change and what undoes it, the newest first."""
