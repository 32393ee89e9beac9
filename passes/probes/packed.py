"""The floats that the packed weight of a MatMulNBits stands for."""

import numpy as np

from graphq.ir import Array, LazyTensor, Node, Tensor


def unpacked_weight(node: Node) -> Tensor | None:
    """The weight as [inputs, channels], decoded on use. None unless it is stored, in 2, 4 or 8 bits."""
    packed, scale, zero_point, order = map(node.optional_input, range(1, 5))
    inputs, channels, block_size = (node.attrs[name] for name in ("K", "N", "block_size"))
    bits = node.attrs.get("bits", 4)
    is_stored = all(x is None or x.const is not None for x in (packed, scale, zero_point, order))
    if packed is None or scale is None or scale.dtype is None or not is_stored or bits not in (2, 4, 8):
        return None

    def decode() -> Array:
        scales = scale.numpy().reshape(channels, -1)
        if zero_point is None:
            zero_points = np.full(scales.shape, 1 << bits - 1)
        elif zero_point.dtype == np.uint8:
            zero_points = _unpack(zero_point.numpy().reshape(channels, -1), bits)
        else:
            zero_points = zero_point.numpy().reshape(scales.shape)
        blocks = np.arange(inputs) // block_size if order is None else order.numpy()[:inputs]
        values = _unpack(packed.numpy().reshape(channels, -1), bits)[:, :inputs].astype(np.float32)
        return np.asarray(((values - zero_points[:, blocks]) * scales[:, blocks]).T, scales.dtype)

    return LazyTensor(scale.dtype, (inputs, channels), decode)


def _unpack(rows: Array, bits: int) -> Array:
    """The first value of a byte lies in its lowest bits."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return np.reshape((rows[..., None] >> shifts) & ((1 << bits) - 1), (len(rows), -1))
