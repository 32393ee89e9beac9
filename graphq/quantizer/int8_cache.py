"""An int8 cache of keys and values, which ONNX Runtime's GroupQueryAttention reads and extends itself."""

from collections.abc import Sequence

import numpy as np
import onnx

from graphq.errors import InputError
from graphq.evaluate.split import spread_over
from graphq.formats.samples.language import Language
from graphq.formats.samples.roles import Role
from graphq.ir import Array, Model, Node, Op, Value
from graphq.numerics import QParams
from graphq.passes.fuse.columns import pairing
from graphq.passes.fuse.sizes import SWAP_HEADS
from graphq.passes.prepare import MergeCommonSubexpressions
from graphq.pipeline import run_pass
from graphq.progress import progress
from graphq.rewrite import Builder
from graphq.runtime import Feed
from graphq.runtime.taps import open_taps
from graphq.targets import CONTRIB

_NAME = "int8-cache"
_GROUPED = Op(CONTRIB, "GroupQueryAttention")
_SCALES = 12
"""The place of the keys' scale among its operands. That of the values follows."""

_SAMPLES = 8
_HEADROOM = 1.2
"""Over the largest value that so few samples show."""

_MASKED = np.float32(-1e30)
"""Minus infinity would make NaN of a padding token's row, and through the cache of every later one."""


class Int8Cache:
    """A scale for each channel of each head, calibrated on the prepared model."""

    def __init__(self, model: Model, samples: Sequence[Feed], provider: str | None) -> None:
        language = Language.of_decoder(model)
        if language is None or not samples or not all(map(language.is_prompt, samples)):
            raise InputError("an int8 cache is for a decoder with a cache, and needs text to calibrate on")
        nodes = {x: _reader(x) for x in model.graph.inputs if x.name in _names(language)}
        for cache in (cache for cache, node in nodes.items() if node is None):
            raise InputError(
                f"the cache {cache.name!r} cannot be int8: its attention is not one that graphq can fuse"
            )
        presents = {x.name: language.presents[x] for x in language.having(Role.CACHE)}
        session, peaks = open_taps(model, presents.values(), provider=provider), dict[str, Array]()
        for feed in progress(spread_over(samples, _SAMPLES), "Calibrating the cache"):
            found = session.run(feed)
            for cache, node in nodes.items():
                sizes = np.abs(found[presents[cache.name]])
                if node is not None and cache is _pasts(node)[0]:
                    sizes = _at_any_angle(sizes, node)
                peaks[cache.name] = np.maximum(peaks.get(cache.name, 0), sizes.max((0, 2), keepdims=True))
        self._scales = {
            name: QParams.from_range(0, _HEADROOM * peak, np.int8, symmetric=True).scale
            for name, peak in peaks.items()
        }

    def apply(self, model: Model) -> None:
        """Quantize the caches of a copy of the prepared model, whose layers may have been quantized."""
        graph, presents = model.graph, set[Value]()
        caches = [x for x in graph.inputs if x.name in self._scales]
        for node in dict.fromkeys(filter(None, map(_reader, caches))):
            b = Builder(node, _NAME)
            operands, attrs = (list(node.inputs), node.attrs) if node.op == _GROUPED else _grouped(b, node)
            operands += [None] * (_SCALES + 2 - len(operands))
            operands[_SCALES : _SCALES + 2] = (b.constant(self._scales[x.name]) for x in _pasts(node))
            attrs = {**attrs, "kv_cache_bit_width": 8}
            attrs |= dict.fromkeys(("k_quant_type", "v_quant_type"), "PER_CHANNEL")
            mixed, *extended = b.node(_GROUPED, *operands, outputs=3, **attrs).outputs
            if node.input(0).rank == 4:
                split = np.array([0, 0, attrs["num_heads"], -1], np.int64)
                mixed = b.Transpose(b.Reshape(mixed, split), perm=SWAP_HEADS)
            b.replace(node.outputs, [mixed, *extended])
            presents.update(extended)
        for value in (*caches, *presents):
            value.declared = value.type._replace(dtype=np.dtype(np.int8))
            value.forget_type()
        ports = [
            port._replace(declared=port.declared._replace(dtype=x.dtype)) if x in presents else port
            for x, port in zip(graph.outputs, graph.ports, strict=True)
        ]
        graph.set_outputs(list(graph.outputs), ports)
        run_pass(MergeCommonSubexpressions(weights=False), model)


def _names(language: Language) -> set[str]:
    return {x.name for x in language.having(Role.CACHE)}


def _reader(cache: Value) -> Node | None:
    """The attention that alone reads and extends the cache, if GroupQueryAttention can do its work."""
    readers = [node for node in cache.users if not node.is_op("Shape")]
    if len(readers) != 1 or cache.dtype != np.float32 or (node := readers[0]).graph is not cache.graph:
        return None
    if len(node.outputs) != 3 or not all(x.is_output for x in node.outputs[1:]):
        return None
    if node.op == _GROUPED:
        return node
    known = {"kv_num_heads", "q_num_heads", "scale", "softcap", "softmax_precision"}
    if not node.is_op("Attention") or node.attrs.keys() - known or node.optional_input(3) is None:
        return None
    keys, values = (x.shape or () for x in _pasts(node))
    has_fixed_heads = all(isinstance(x, int) for x in _heads(node).values())
    return node if has_fixed_heads and keys[1::2] == values[1::2] and node.input(3).rank == 4 else None


def _heads(attention: Node) -> dict[str, object]:
    """The numbers of heads, by GroupQueryAttention's names for them."""
    q, k = (attention.input(index).shape or () for index in (0, 1))
    if len(q) == len(k) == 4:
        return {"num_heads": q[1], "kv_num_heads": k[1]}
    return {
        "num_heads": attention.attrs.get("q_num_heads"),
        "kv_num_heads": attention.attrs.get("kv_num_heads"),
    }


def _pasts(node: Node) -> tuple[Value, Value]:
    first = 3 if node.op == _GROUPED else 4
    return node.input(first), node.input(first + 1)


def _at_any_angle(sizes: Array, attention: Node) -> Array:
    """Slow rotations move a key's columns into each other only at positions far beyond the samples'."""
    interleaved = attention.attrs.get("rotary_interleaved")
    count = sizes.shape[-1] if attention.attrs.get("do_rotary") else 0
    if count and (angles := attention.input(7).shape) and isinstance(angles[-1], int):
        count = 2 * angles[-1]
    value = attention.optional_input(1)
    while value and (layout := value.made_by("Reshape", "Transpose")):
        value = layout.input(0)
    if value and (node := value.producer) and node.op.name == "RotaryEmbedding":
        count = node.attrs.get("rotary_embedding_dim") or sizes.shape[-1]
        interleaved = node.attrs.get("interleaved")
    first, second = map(list, pairing(count, bool(interleaved)))
    sizes[..., first] = sizes[..., second] = np.hypot(sizes[..., first], sizes[..., second])
    return sizes


def _grouped(b: Builder, node: Node) -> tuple[list[Value | None], dict[str, object]]:
    """The operands and attributes for an Attention's work.

    Every row is given the full length and the mask says the rest, so padding may be on either side.
    """
    q, k, v, mask, *pasts = map(node.input, range(6))
    if q.rank == 4:
        q, k, v = (b.Reshape(b.Transpose(x, perm=SWAP_HEADS), [0, 0, -1]) for x in (q, k, v))
    bias = b.Where(mask, np.float32(0), _MASKED) if mask.dtype == bool else b.Max(mask, _MASKED)
    rows = b.Shape(mask, start=2, end=3)
    batch, total = b.Shape(pasts[0], end=1), b.Shape(mask, start=3)
    last, new = (b.Cast(b.Expand(x, batch), to=onnx.TensorProto.INT32) for x in (b.Sub(total, 1), rows))
    total = b.Cast(b.Squeeze(total), to=onnx.TensorProto.INT32)
    operands: list[Value | None] = [q, k, v, *pasts, last, total, None, None, None, bias, *[None] * 5, new]
    return operands, _heads(node) | {name: node.attrs.get(name) for name in ("scale", "softcap")}
