"""Models for the passes that random graphs seldom or never set off."""

import numpy as np

from graphq import PassManager
from graphq.passes.tensorflow import eightbit
from tests.graphdefs import Net, normal
from tests.passes.fuse.spellings import ATTENTION, ROTARY
from tests.passes.qdq.models import integers
from tests.passes.qdq.test_faulty_fusions import between_convolutions
from tests.passes.qdq.test_saturation import layer
from tests.passes.speed.test_hoisting import BLOCK
from tests.passes.speed.test_products import TEXT
from tests.passes.texts import parse
from tests.passes.weights.models import model_of


def two_layers():
    net = Net()
    hidden = net.Relu("hidden", net.MatMul("first", net.input("x", 2, 3), normal(3, 4)))
    net.MatMul("y", hidden, normal(4, 2))
    return net.proto


def assigned_weight():
    net = Net()
    weight = net.Assign("assign", net.VariableV2("w", dtype=np.float32, shape=(3, 4)), normal(3, 4))
    net.MatMul("y", net.input("x", 2, 3), weight)
    return net.proto


def tied_head():
    table = normal(48, 32)
    text = "(int64[n] ids) => (float[n, 48] y) { x = Gather(table, ids) y = MatMul(x, head) }"
    return model_of(text, table=table, head=np.ascontiguousarray(table.T))


def short_convolution():
    text = "(float[n,64,3] x) => (float[n,48,2] y) { y = Conv<pads=[1,1], strides=[2]>(x, w, bias) }"
    return model_of(text, w=normal(48, 64, 3), bias=normal(48))


def transposed_convolution():
    text = "(float[n,64,t] x) => (float[n,3,?] y) { y = ConvTranspose<pads=[1,2], strides=[2]>(x, w, bias) }"
    return model_of(text, w=normal(64, 3, 4), bias=normal(3))


def two_nodes():
    return parse("(float[N,3] x) => (float[N,3] y) { t = Neg(x) y = Relu(t) }")


EXAMPLES = {
    **dict.fromkeys(["cut", "partition", "rename", "set-shapes"], two_nodes),
    "cancel-transposes": lambda: parse(
        "(float[2,3] x) => (float[2,3] y) { t = Transpose(x) r = Add(t, t) y = Transpose(r) }"
    ),
    "avoid-faulty-fusions": lambda: between_convolutions('v = Resize<mode="cubic">(u, "", "", size)'),
    "avoid-saturation": lambda: layer("MatMul", "4,64", integers(64, 8, limit=127)),
    "downgrade-opset": lambda: parse("(float[N,3] x) => (float[N,3] y) { y = SwiGLU(x, x) }", 28),
    "freeze-variables": assigned_weight,
    "fuse-attention": lambda: ATTENTION["regroup_earlier"],
    "fuse-rotary": lambda: ROTARY["fuse_rotary"],
    "hoist-slices": lambda: parse(BLOCK % ("float[N,4] y", "Gather<axis=1>(h, last)")),
    "inline": lambda: parse("""(float[N,3] x) => (float[N,3] y) { y = local.Twice(x) }
        <domain: "local", opset_import: ["" : 17]> Twice (a) => (b) { b = Add(a, a) }"""),
    "merge-products": lambda: parse(TEXT % ("x", "Add(r, B)")),
    "remove-dead-code": lambda: parse("(float[N,3] x) => (float[N,3] y) { unread = Neg(x) y = Relu(x) }"),
    "remove-redundant-quantization": lambda: PassManager([eightbit(strip_redundant=False)]).run(two_layers()),
    "tie-tables": tied_head,
    "split-transposed-convolutions": transposed_convolution,
    "unfold-convolutions": short_convolution,
    "weights": tied_head,
    "weights4": tied_head,
}
