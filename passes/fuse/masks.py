"""Turning what is added to the scores into a mask that Attention treats in the same way."""

import numpy as np

from graphq.ir import Value
from graphq.passes.fuse.sizes import dims, size, vector
from graphq.rewrite import Builder


def as_mask(b: Builder, bias: Value, q: Value, k: Value) -> Value:
    """The mask for queries [..., S, width] and transposed keys [..., width, T]."""
    mask = _as_boolean(b, bias) or _above_lowest(b, bias)
    if q.rank == bias.rank == 3:  # one head
        mask = b.Unsqueeze(mask, [1])
    if dims(bias)[-2:] == (dims(q)[-2], dims(k)[-1]):
        return mask
    # Runtimes do not broadcast a mask's last two axes.
    return b.Expand(mask, vector(b, [size(b, q, -2), size(b, k, -1)]))


def _as_boolean(b: Builder, bias: Value) -> Value | None:
    """where(keep, 0, -inf) is what the boolean mask `keep` means."""
    if (where := bias.made_by("Where")) is None or dims(where.input(0)) != dims(bias):
        return None
    choices = [set(x.numpy().flat) if x and x.const else None for x in where.inputs[1:]]
    if choices == [{0}, {-np.inf}]:
        return where.input(0)
    return b.Not(where.input(0)) if choices == [{-np.inf}, {0}] else None


def _above_lowest(b: Builder, bias: Value) -> Value:
    """The bias, with its type's lowest number raised by one step.

    A Softmax gives equal weights to a row that holds only that number, as the row of a padding token on the
    left does. ONNX Runtime's Attention would take the number for -inf, and give the row no weight.
    """
    assert bias.dtype is not None
    lowest = np.finfo(bias.dtype).min
    raised = np.nextafter(lowest, bias.dtype.type(0))

    def replaced(constant: Value) -> Value:
        found = constant.numpy() == lowest
        return b.constant(np.where(found, raised, constant.numpy())) if found.any() else constant

    if bias.const is not None:
        return replaced(bias)
    if (where := bias.made_by("Where")) and where.input(1).const and where.input(2).const:
        return b.Where(where.input(0), replaced(where.input(1)), replaced(where.input(2)))
    return b.Where(b.Equal(bias, lowest), raised, bias)
