"""The types of the operators that ONNX Runtime's optimizers and quantizers write.

Each function takes the operands' types, and the attributes that it names.
"""

from typing import Any

import numpy as np

from graphq.formats.onnx.inference.schemas import schema_types
from graphq.formats.onnx.inference.signatures import TypeFunction, elementwise, plain_type
from graphq.formats.onnx.inference.symbols import broadcast_shapes
from graphq.ir import Context, Graph, Op, Type

_FLOAT, _INT = np.dtype(np.float32), np.dtype(np.int32)
_WINDOW = ("auto_pad", "ceil_mode", "dilations", "group", "kernel_shape", "pads", "strides")
_OPSET_THAT_DROPS_EMPTY_WINDOWS = 22

Known = Any
"""A `Type` whose shape is taken to be known. Where it is not, `function_types` keeps the element types."""


def _typed(dtype: Any, *dims: Any) -> Type:
    return Type(dtype, dims)


def _same(x: Known) -> Known:
    return x


def _matmul(a: Known, b: Known) -> Type:
    [left, right] = plain_type(a).shape, plain_type(b).shape
    assert left and right
    batch = broadcast_shapes([left[:-2], right[:-2]]) or ()
    return Type(a.dtype, (*batch, *left[-2:-1], *right[1:][-1:]))


def _fused_matmul(a: Known, b: Known, **attrs: int) -> Type:
    def transposed(x: Known, side: str) -> Type:
        dims = list(x.shape)
        if attrs.get(f"transBatch{side}"):
            dims.insert(-1, dims.pop(0))
        if attrs.get(f"trans{side}"):
            dims[-2:] = dims[-2:][::-1]
        return Type(x.dtype, tuple(dims))

    return _matmul(transposed(a, "A"), transposed(b, "B"))


def _gemm(a: Known, b: Known, *, transA: int = 0, transB: int = 0) -> Type:
    return _typed(a.dtype, a.shape[1 if transA else 0], b.shape[0 if transB else 1])


def _quantized_gemm(*operands: Known, transA: int = 0, transB: int = 0) -> Type:
    zero_point = operands[8] if len(operands) > 8 else None
    product = _gemm(operands[0], operands[3], transA=transA, transB=transB)
    return product._replace(dtype=zero_point.dtype if zero_point else _FLOAT)


def _windowed(name: str, x: Known, *others: Known, channels_last: int = 0, **attrs: Any) -> Type:
    """The shape that a standard convolution or pool gives."""
    dims = x.shape
    graph = Graph(Context({"": _OPSET_THAT_DROPS_EMPTY_WINDOWS}))
    shapes = [(dims[0], dims[-1], *dims[1:-1]) if channels_last else dims, *(each.shape for each in others)]
    operands = [graph.add_input(f"x{i}", plain_type(Type(_FLOAT, x))) for i, x in enumerate(shapes)]
    node = graph.add(Op("", name), operands, {key: attrs[key] for key in _WINDOW if key in attrs})
    found = schema_types(node)
    if not found or not found[0].shape:
        return Type(x.dtype)
    channels, *sizes = (dim if isinstance(dim, int) else None for dim in found[0].shape[1:])
    return _typed(x.dtype, dims[0], *([*sizes, channels] if channels_last else [channels, *sizes]))


def _nhwc_conv(x: Known, w: Known, **attrs: Any) -> Type:
    return _windowed(
        "Conv", x, _typed(w.dtype, w.shape[0], w.shape[-1], *w.shape[1:-1]), channels_last=1, **attrs
    )


def _quantized_conv(*operands: Known, **attrs: Any) -> Type:
    return _windowed("Conv", operands[0], operands[3], **attrs)._replace(dtype=operands[7].dtype)


def _quantized_concat(scale: Known, zero_point: Known, *triples: Known, axis: int) -> Type:
    dims = list(triples[0].shape)
    dims[axis] = sum(part.shape[axis] for part in triples[::3])
    return Type(zero_point.dtype, tuple(dims))


def _gather_blocks(
    table: Known, ids: Known, scales: Known, *, gather_axis: int = 0, quantize_axis: int = 1, bits: int = 4
) -> Type:
    dims, axis = list(table.shape), gather_axis % len(table.shape)
    if table.dtype == np.uint8:  # each byte holds several values
        dims[quantize_axis] *= 8 // bits
    return _typed(scales.dtype, *dims[:axis], *ids.shape, *dims[axis + 1 :])


def _lstm(x: Known, w: Known, *, hidden_size: int) -> list[Type]:
    (steps, batch, _), directions = x.shape, w.shape[0]
    state = _typed(x.dtype, directions, batch, hidden_size)
    return [_typed(x.dtype, steps, directions, batch, hidden_size), state, state]


def _skip_norm(x: Known) -> list[Type]:
    return [x, Type(_FLOAT), Type(_FLOAT), x]


def _embedding(dtype: Any, ids: Known, words: Known) -> list[Type]:
    embedded = _typed(dtype, *ids.shape, words.shape[1])
    return [embedded, _typed(_INT, ids.shape[0]), embedded]


def _attention(x: Known, weights: Known, *, num_heads: int, qkv_hidden_sizes: Any = None) -> list[Type]:
    width = qkv_hidden_sizes[2] if qkv_hidden_sizes else weights.shape[1] // 3
    present = _typed(x.dtype, 2, x.shape[0], num_heads, None, width // num_heads)
    return [_typed(x.dtype, *x.shape[:-1], width), present]


def _quantized_attention(x: Known, weights: Known, bias: Known, *, num_heads: int) -> list[Type]:
    return _attention(x._replace(dtype=bias.dtype), weights, num_heads=num_heads)


def _multi_head_attention(query: Known, key: Known, value: Known, *, num_heads: int) -> list[Type]:
    """Keys and values come apart, with or without heads, or packed into the keys or the queries."""
    holder = value or key or query
    width = holder.shape[-1] * num_heads if len(holder.shape) > 3 else holder.shape[-1] // (1 if key else 3)
    cache = _typed(query.dtype, query.shape[0], num_heads, None, None)
    return [_typed(query.dtype, *query.shape[:2], width), cache, cache]


def _grouped_attention(
    query: Known, key: Known, value: Known, past: Known, *, num_heads: int, kv_num_heads: int
) -> list[Type]:
    """A cache either grows or is a buffer of fixed length, which only the caller knows."""
    head = query.shape[2] // (num_heads if key else num_heads + 2 * kv_num_heads)
    cache = _typed((past or query).dtype, query.shape[0], kv_num_heads, None, past.shape[3] if past else head)
    return [_typed(query.dtype, *query.shape[:2], head * num_heads), cache, cache]


def _remove_padding(x: Known) -> list[Type]:
    batch, length, width = x.shape
    return [
        _typed(x.dtype, None, width),
        _typed(_INT, batch, length),
        _typed(_INT, batch + 1),
        _typed(_INT, 1),
    ]


_BY_NAMES: dict[str, TypeFunction] = {
    """BiasAdd BiasGelu BiasSoftmax FastGelu Gelu GroupNorm MoE QLinearLeakyRelu QLinearSigmoid QLinearSoftmax
    QMoE QuickGelu RotaryEmbedding LongformerAttention Trilu""": _same,
    "Attention DecoderMaskedSelfAttention": _attention,
    "BeamSearch WhisperBeamSearch": lambda x: _typed(_INT, x.shape[0], None, None),
    "BiasDropout": lambda x: [x, x._replace(dtype=bool)],
    "BiasSplitGelu": lambda x: _typed(x.dtype, *x.shape[:-1], x.shape[-1] // 2),
    "DequantizeLinear": lambda x, scale: x._replace(dtype=scale.dtype),
    "DynamicQuantizeLSTM": _lstm,
    "DynamicQuantizeMatMul GemmFastGelu": _matmul,
    "EmbedLayerNormalization": lambda ids, _, words: _embedding(words.dtype, ids, words),
    "FusedConv": lambda x, w, **attrs: _windowed("Conv", x, w, **attrs),
    "FusedGemm": _gemm,
    "FusedMatMul FusedMatMulActivation TransposeMatMul": _fused_matmul,
    "GatedRelativePositionBias": lambda x, *, num_heads: _typed(x.dtype, None, num_heads, None, None),
    "GatherBlockQuantized": _gather_blocks,
    "GreedySearch Sampling": lambda x: _typed(_INT, x.shape[0], None),
    "GroupQueryAttention": _grouped_attention,
    "MatMulBnb4": lambda a, *, N, K, transB=1: _typed(a.dtype, *a.shape[:-1], N if transB else K),
    "MatMulIntegerToFloat": lambda a, b, scale: _matmul(a, b)._replace(dtype=scale.dtype),
    "MatMulNBits": lambda a, *, N: _typed(a.dtype, *a.shape[:-1], N),
    "MultiHeadAttention DecoderMaskedMultiHeadAttention": _multi_head_attention,
    "NhwcConv": _nhwc_conv,
    "NhwcFusedConv": lambda x, w, **attrs: _windowed("Conv", x, w, channels_last=1, **attrs),
    "NhwcMaxPool": lambda x, **attrs: _windowed("MaxPool", x, channels_last=1, **attrs),
    "PackedAttention": lambda x, w, **attrs: _typed(
        x.dtype, x.shape[0], attrs.get("qkv_hidden_sizes", [w.shape[1] // 3])[-1]
    ),
    "PackedMultiHeadAttention": lambda query: _typed(query.dtype, query.shape[0], None),
    "QAttention": _quantized_attention,
    "QEmbedLayerNormalization": lambda ids, _, words: _embedding(_FLOAT, ids, words),
    "QGemm": _quantized_gemm,
    "QLinearAdd QLinearMul": lambda *operands: elementwise(operands[0], operands[3]),
    "QLinearAveragePool": lambda x, **attrs: _windowed("AveragePool", x, **attrs),
    "QLinearConcat": _quantized_concat,
    "QLinearConv": _quantized_conv,
    "QLinearGlobalAveragePool": lambda x, **attrs: _windowed("GlobalAveragePool", x, **attrs),
    "QLinearWhere": lambda *operands: elementwise(operands[1], operands[4], operands[0]),
    "QuantizeLinear": lambda x, _, zero_point: x._replace(dtype=zero_point.dtype if zero_point else np.uint8),
    "RelativePositionBias": lambda table: _typed(table.dtype, 1, table.shape[1], None, None),
    "RemovePadding": _remove_padding,
    "RestorePadding": lambda x, offsets: _typed(x.dtype, *offsets.shape, x.shape[1]),
    "SkipGroupNorm": lambda x: [x, x],
    "SkipLayerNormalization SkipSimplifiedLayerNormalization": _skip_norm,
}

RUNTIME_TYPES: dict[Op, TypeFunction] = {
    **{Op("com.microsoft", name): types for names, types in _BY_NAMES.items() for name in names.split()},
    # The runtime keeps these in the standard domain, the first for opsets that lack it.
    Op("", "LayerNormalization"): lambda x, scale: x._replace(dtype=scale.dtype),
    Op("", "SimplifiedLayerNormalization"): lambda x, scale: x._replace(dtype=scale.dtype),
}
