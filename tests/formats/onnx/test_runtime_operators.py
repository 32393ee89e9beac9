"""The types of ONNX Runtime's own operators are those of what it computes."""

import re

import numpy as np
import onnx
import pytest
from onnx import helper

import graphq
from graphq.runtime import open_session

BATCH = 2

GROUPS = "num_heads=2 kv_num_heads=1"
CASES = f"""
Gelu(f[N,5,8])
BiasGelu(f[N,5,8] f[8])
FastGelu(f[N,5,8] f[8])
QuickGelu(f[N,5])
SkipLayerNormalization(f[N,5,8] f[N,5,8] f[8] f[8]) -> 0 3
SkipSimplifiedLayerNormalization(f[N,5,8] f[N,5,8] f[8]) -> 0 3
EmbedLayerNormalization(i[N,5] - f[9,8] f[7,8] - f[8] f[8] i[N,5]) -> 0 1 2
Attention(f[N,5,8] f[8,36] f[36]) num_heads=2
Attention(f[N,5,8] f[8,20] f[20]) num_heads=2 qkv_hidden_sizes=[8,8,4]
Attention(f[N,5,8] f[8,24] f[24] - f[2,N,2,3,4]) num_heads=2 unidirectional=1 -> 0 1
QAttention(u[N,5,8] s[8,24] f[24] f[] f[]) num_heads=2
MultiHeadAttention(f[N,5,8] f[N,3,8] f[N,3,12]) num_heads=2 -> 0 1 2
MultiHeadAttention(f[N,5,8] f[N,2,3,4] f[N,2,3,4]) num_heads=2
GroupQueryAttention(f[N,1,32] f[N,1,16] f[N,1,16] f[N,1,2,16] f[N,1,2,16] z[N] i[]) {GROUPS} -> 0 1 2
GroupQueryAttention(f[N,1,64] - - f[N,1,2,16] f[N,1,2,16] z[N] i[]) {GROUPS} -> 0 1 2
RotaryEmbedding(f[N,5,8] l[N,5] f[9,2] f[9,2])
FusedMatMul(f[N,4,5] f[3,4]) transA=1 transB=1
FusedMatMul(f[3,N,4] f[4,N,5]) transBatchA=1 transBatchB=1
FusedMatMul(f[N,4] f[4])
FusedGemm(f[N,4] f[3,4]) transB=1 activation='Relu'
FusedConv(f[N,3,9,8] f[4,3,3,3]) strides=[2,2] activation='Relu'
MatMulNBits(f[N,5,32] u[6,2,8] f[12]) K=32 N=6 bits=4 block_size=16
MatMulBnb4(f[N,32] u[96] f[12]) K=32 N=6 block_size=16 quant_type=1
GatherBlockQuantized(u[9,16] l[N,5] f[9,2]) block_size=16 quantize_axis=1
DynamicQuantizeMatMul(f[N,5,8] s[8,3] f[])
MatMulIntegerToFloat(u[N,5,8] s[8,3] f[] f[])
DynamicQuantizeLSTM(f[5,N,8] s[1,8,12] s[1,3,12] - - - - - f[1] s[1] f[1] s[1]) hidden_size=3 -> 0 1 2
QGemm(u[N,4] f[] u[] s[3,4] f[] s[]) transB=1
QGemm(u[N,4] f[] u[] s[4,3] f[] s[] - f[] u[])
QLinearAdd(u[N,1,4] f[] u[] u[3,1] f[] u[] f[] u[])
QLinearMul(s[4] f[] s[] s[N,4] f[] s[] f[] s[])
QLinearSigmoid(u[N,4] f[] u[] f[] u[])
QLinearSoftmax(u[N,4] f[] u[] f[] u[]) opset=13
QLinearWhere(b[N,1] u[4] f[] u[] u[4] f[] u[] f[] u[])
QLinearConcat(f[] u[] u[N,3] f[] u[] u[N,4] f[] u[]) axis=-1
QLinearAveragePool(u[N,9,8,3] f[] u[] f[] u[]) kernel_shape=[2,2] strides=[2,2] ceil_mode=1 channels_last=1
QLinearGlobalAveragePool(u[N,3,9,8] f[] u[] f[] u[])
QLinearConv(u[N,9,8,3] f[] u[] s[4,3,3,3] f[] s[] f[] u[]) channels_last=1 pads=[1,0,1,0]
NhwcMaxPool(u[N,9,8,3]) kernel_shape=[3,3] strides=[2,2]
QuantizeLinear(f[N,4] f[] s[])
DequantizeLinear(s[N,4] f[] s[])
""".strip().splitlines()
"""Operands as a letter of DTYPES and a shape, or - if omitted; attributes; the results to ask for."""

DTYPES = {"f": "float32", "i": "int32", "z": "int32", "l": "int64", "u": "uint8", "s": "int8", "b": "bool"}


def build(case, with_shapes=True):
    name, operands, attributes, results = re.fullmatch(r"(\w+)\((.*)\)(.*?)(?: -> (.*))?", case).groups()
    inputs, names, feed = [], [], {}
    for index, operand in enumerate(operands.split()):
        names.append("" if operand == "-" else f"x{index}")
        if names[-1]:
            dtype, dims = np.dtype(DTYPES[operand[0]]), eval(operand[1:], {"N": "N"})
            feed[names[-1]] = np.full(
                [BATCH if dim == "N" else dim for dim in dims], operand[0] != "z", dtype
            )
            code = helper.np_dtype_to_tensor_dtype(dtype)
            inputs.append(helper.make_tensor_value_info(names[-1], code, dims if with_shapes else None))
    wanted = list(map(int, (results or "0").split()))
    outputs = [f"y{index}" if index in wanted else "" for index in range(max(wanted) + 1)]
    attrs = eval(f"dict({','.join(attributes.split())})")
    node = helper.make_node(name, names, outputs, domain="com.microsoft", **attrs)
    graph = helper.make_graph([node], "g", inputs, [onnx.ValueInfoProto(name=x) for x in outputs if x])
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return graphq.load(helper.make_model(graph, opset_imports=opsets, ir_version=10)), feed


@pytest.mark.parametrize("case", CASES)
def test_the_types_are_those_of_the_results(case):
    model, feed = build(case)
    results = list(open_session(model, optimize=False, threads=1).run(feed).values())
    for value, result in zip(model.graph.outputs, results, strict=True):
        assert (value.dtype, value.rank) == (result.dtype, result.ndim)
        for dim, size in zip(value.shape, result.shape, strict=True):
            is_a_caches_size = value.index > 0 and "Attention" in case and str(dim).startswith(value.name)
            assert is_a_caches_size or size == (BATCH if dim == "N" else dim)
    shapeless, _ = build(case, with_shapes=False)
    assert [value.dtype for value in shapeless.graph.outputs] == [result.dtype for result in results]


@pytest.mark.parametrize(
    "case", ["MatMulNBits(f[N,32])", "QGemm(u[N,4])", "Attention(f[N] f[2]) num_heads=0"]
)
def test_a_malformed_node_has_no_type(case):
    assert build(case)[0].graph.outputs[0].dtype is None
