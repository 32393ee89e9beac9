"""Random graphs: the motifs of real networks, grown onto one another."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx
from hypothesis import strategies as st

from graphq.formats import load
from graphq.ir import Graph, Model, Op, Port, Type
from graphq.rewrite import DQ, Pattern, Q, op, v
from graphq.testing.awkward import saved_awkwardly
from graphq.testing.choices import Chooser, DeadEnd, Record
from graphq.testing.examples import TF_PRODUCER, Example, blank_model, finish, keep_only
from graphq.testing.growing import Grower, operand_of
from graphq.testing.hints import Hints
from graphq.testing.signatures import FLOATS, expressible
from graphq.testing.site import Operand, Wish

_C = v._.constant()
"""In a motif, x and y are values that the graph already has."""


def _snapped(value: Pattern, qparams: str) -> Pattern:
    return DQ(Q(value, getattr(v, qparams)), getattr(v, qparams))


_CONV = op.Conv(v.x, _C, _C.optional(), **v._)
_GEMM = op.Gemm(v.x, _C, _C.optional(), **v._)
_TRANSPOSE = op.Transpose(v.x, **v._)
_QUANTIZED = op.any_of("MatMul", "Conv", "Gemm")(_snapped(v.x, "a"), _snapped(_C, "b") | DQ(_C, v.b), **v._)

_KEEPING_THE_SHAPE = (
    op.Relu(v.x),
    op.any_of("Sigmoid", "Tanh", "Neg", "Abs", "Identity", "Dropout", "LeakyRelu", "Softmax")(v.x, **v._),
    op.any_of("Add", "Sub", "Mul")(v.x, _C),
    op.Clip(v.x, _C.optional(), _C.optional()),
    op.MatMul(v.x, _C),
    _snapped(v.x, "a"),
)
_ONNX = (
    *_KEEPING_THE_SHAPE,
    op.any_of("Add", "Sub", "Mul", "Max")(v.x, v.y),
    op.Mul(op.Add(v.x, _C), op.any_of("Neg", "Identity", "Abs")(_C)),
    op.Div(v.x, v._.constant(lambda c: abs(c) > 0.1)),
    _CONV,
    _GEMM,
    op.Add(op.MatMul(v.x, _C | op.Transpose(_C, **v._) | op.Cast(_C, to=v._)), _C),
    op.BatchNormalization(_CONV | _GEMM | op.ConvTranspose(v.x, _C, **v._) | v.x, _C, _C, _C, _C, **v._),
    op.LayerNormalization(v.x, _C, _C.optional(), **v._),
    op.any_of("MaxPool", "AveragePool", "GlobalAveragePool", "ReduceMean")(v.x, *_C, **v._),
    op.Transpose(_TRANSPOSE | v.x, **v._),
    op.Reshape(op.Reshape(v.x, _C) | v.x, _C) | op.Reshape(op.Neg(v.x), op.Shape(v.x)),
    op.Squeeze(op.Unsqueeze(v.x, *_C, **v._), *_C, **v._),
    op.any_of("Flatten", "Slice", "Pad", "Gather", "Split", "Expand", "Tile")(v.x, *_C, **v._),
    op.Concat(v.x, v.y | op.Relu(v.x), axis=v._),
    op.Cast(op.Cast(v.x, to=onnx.TensorProto.DOUBLE), to=onnx.TensorProto.FLOAT),
    _snapped(op.any_of("Relu", "Transpose", "Flatten")(_snapped(v.x, "a"), **v._) | _snapped(v.x, "a"), "b"),
    _snapped(_QUANTIZED, "c") | _QUANTIZED,
)

_tf = op["tf"]
_TF_LAYER = _tf.any_of("MatMul", "Conv2D")(v.x, _C | _tf.Identity(_C), **v._)
_TF = (
    _tf.any_of("Relu", "Relu6", "Identity", "Softmax")(v.x),
    _tf.any_of("AddV2", "Mul")(v.x, v.y | _C),
    _TF_LAYER,
    _tf.Relu(_tf.BiasAdd(_TF_LAYER, _C)),
    _tf.any_of("MaxPool", "AvgPool")(v.x, **v._),
    _tf.Reshape(v.x, _C),
    _tf.ConcatV2(v.x, _tf.Relu(v.x), _C),
)

_OPSETS = (21, 21, 17, 13, 11)
_MAX_MOTIFS = 6


def random_models() -> st.SearchStrategy[Model]:
    """A Hypothesis strategy for small ONNX models, with branches, If bodies, layers and quantizers."""
    examples = st.randoms().map(lambda random: random_example("onnx", (), Hints(), Record(random)))
    return examples.flatmap(lambda example: st.just(load(example.proto)) if example else st.nothing())


def random_example(format: str, favoured: Sequence[Pattern], hints: Hints, record: Record) -> Example | None:
    """`favoured` patterns end a graph, so that a NaN that they make goes no further."""
    choices = Chooser(record, "graph")
    is_onnx = format == "onnx"
    grower = Grower(
        blank_model({"": choices.choose(_OPSETS)} if is_onnx else {"tf": TF_PRODUCER}), record, hints
    )
    grower.favourite = FLOATS[0]
    motifs = [motif for motif in (_ONNX if is_onnx else _TF) if expressible(motif, grower.opset)]
    values: list[Operand] = []
    for _ in range(choices.choose(range(1, _MAX_MOTIFS + 1))):
        with contextlib.suppress(DeadEnd):
            if values and is_onnx and choices.chance(0.1):
                values.append(_branch(grower, choices.choose(values), choices))
            elif values and choices.chance(0.1):
                values.append(_near_copy(grower, choices.choose(values)))
            else:
                values.append(_attach(grower, choices.choose(motifs), values, choices))
    if usable := [pattern for pattern in favoured if expressible(pattern, grower.opset)]:
        with contextlib.suppress(DeadEnd):
            values.append(_attach(grower, choices.choose(usable), values, choices))
    if not values:
        return None
    keep_only(grower.graph, [x.value for x in values])
    example = finish(grower, [x.value for x in values[::-1] if not x.value.users])
    if isinstance(example.proto, onnx.ModelProto):
        return replace(example, proto=saved_awkwardly(example.proto, choices))
    return example


def _attach(grower: Grower, motif: Pattern, values: Sequence[Operand], choices: Chooser) -> Operand:
    """Grow the motif on values that the graph has or, if they do not suit it, on a new input."""
    if floats := [x for x in values if x.dtype == grower.favourite]:
        x = choices.choose([floats[-1]] * len(floats) + floats)
        y = choices.choose([other for other in floats if other.shape == x.shape])
        with contextlib.suppress(DeadEnd):
            grower.forget()
            grower.bindings.update(x=x, y=y)
            return grower.grow(motif, Wish(x.dtype, x.shape), grower.fresh_place())
    grower.forget()
    return grower.grow(motif, Wish(grower.favourite), grower.fresh_place())


def _near_copy(grower: Grower, result: Operand) -> Operand:
    node = result.value.producer
    if node is None or node.subgraphs:
        raise DeadEnd
    return operand_of(grower.graph.add(node.op, node.inputs, node.attrs, len(node.outputs)).output)


def _branch(grower: Grower, x: Operand, choices: Chooser) -> Operand:
    """An If whose bodies read `x`, and constants, from the graph around them."""
    main, bodies = grower.graph, {}
    for name in ("then_branch", "else_branch"):
        body = bodies[name] = grower.graph = Graph(main.context, name)
        result = x
        try:
            for _ in range(choices.choose((1, 2))):
                grown = _attach(grower, choices.choose(_KEEPING_THE_SHAPE), [result], choices)
                result = grown if (grown.dtype, grown.shape) == (x.dtype, x.shape) else result
        finally:
            grower.graph = main
        returned = body.add(Op("", "Identity"), [x.value]).output if result is x else result.value
        body.set_outputs([returned], [Port(returned.name, Type(x.dtype))])
    grower.forget()
    condition = grower.grow(v.condition, Wish(np.dtype(bool), ()), grower.fresh_place())
    return operand_of(main.add(Op("", "If"), [condition.value], bodies).output)
