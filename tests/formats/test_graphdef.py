"""GraphDefs in and out."""

import ml_dtypes
import numpy as np
import pytest
from google.protobuf import text_format

import graphq
from graphq.dialects.tf import QUINT8
from graphq.dialects.tf_signatures import FIXED_TYPES, SIGNATURES
from graphq.errors import InputError
from graphq.formats import to_bytes
from graphq.formats.graphdef.attributes import decode_attribute
from graphq.formats.graphdef.tensors import StoredTensor, encode_tensor
from graphq.ir import Op, Tensor
from graphq.protos import graphdef_pb2 as pb
from graphq.rewrite import EXACT, Rewrite, op, rule, v
from tests.graphdefs import SAME, Net, counting_loop, nodes, normal, ops

AWKWARD = """
# Out of order, with every kind of edge.
node { name: "y" op: "Custom" input: "split:1" input: "x:0" input: "^c" input: "^init" device: "/gpu:0"
  attr { key: "f" value { func { name: "body" } } }
  attr { key: "empty" value { list {} } }
  attr { key: "_class" value { list { s: "loc:@c" } } }
  experimental_debug_info { original_node_names: "old" }
  experimental_type { type_id: TFT_PRODUCT args { type_id: TFT_TENSOR } } }
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "c" op: "Const" attr { key: "dtype" value { type: DT_INT32 } }
  attr { key: "value" value { tensor { dtype: DT_INT32 tensor_shape {} } } } }
node { name: "split" op: "Split" input: "c" input: "x" attr { key: "num_split" value { i: 2 } } }
node { name: "v" op: "VariableV2" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "v/assign" op: "Assign" input: "v" input: "x" }
node { name: "init" op: "NoOp" input: "^v/assign" }
library { function { signature { name: "body" input_arg { name: "a" type: DT_FLOAT_REF } }
  ret { key: "b" value: "a" } } }
versions { producer: 27 min_consumer: 12 bad_consumers: 3 }
"""
UNKNOWN_FIELD = b"\xfa\x07\x02hi"


def awkward():
    return text_format.Parse(AWKWARD, pb.GraphDef())


@pytest.mark.parametrize("name", ["graph.pb", "graph.pbtxt"])
@pytest.mark.parametrize("proto", [awkward(), counting_loop()])
def test_saving_loses_nothing(proto, name, tmp_path):
    graphq.save(graphq.load(proto).copy(), tmp_path / name)
    assert graphq.load(tmp_path / name).to_graphdef() == proto
    assert (tmp_path / name).read_bytes().startswith(b"node {") == name.endswith("txt")


def test_unknown_fields_survive():
    proto = awkward()
    for message in (proto, proto.node[0], proto.node[1], proto.node[2].attr["value"].tensor):
        message.MergeFromString(UNKNOWN_FIELD)
    assert to_bytes(graphq.load(proto.SerializeToString())).count(UNKNOWN_FIELD) == 4


def test_text_is_known_by_its_content_as_an_editor_saves_it():
    saved = AWKWARD.replace("\n", "\r\n").encode("utf-8-sig")
    assert graphq.load(saved).to_graphdef() == awkward()


def test_outputs_are_the_unread_tensors_unless_chosen():
    assert [port.name for port in graphq.load(awkward()).graph.ports] == ["y"]
    assert list(nodes(graphq.load(awkward(), outputs="split:1, x:0").to_graphdef())) == ["x", "c", "split"]
    with pytest.raises(InputError, match=r"no node 'splt'; did you mean 'split'\? Its outputs are: y"):
        graphq.load(awkward(), outputs=["splt"])


def test_an_output_keeps_its_name_and_no_node_follows_one_that_is_gone():
    @rule(op["tf"].Neg(op["tf"].Neg(v.x)), keeps=EXACT)
    def drop_double_negation(b, x):
        return x

    net = Net()
    net.Neg("y", net.Neg("inner", net.input("x", 2)))
    net.Abs("z", "x", _class=["loc:@inner"])
    result = graphq.PassManager([Rewrite(drop_double_negation)]).run(net.proto).to_graphdef()
    assert ops(result) == {"Placeholder": 1, "Abs": 1, "Identity": 1}
    assert list(nodes(result)["y"].input) == ["x"]
    assert "_class" not in nodes(result)["z"].attr


def test_a_node_of_another_domain_is_refused():
    model = graphq.load(awkward())
    model.graph.add(Op("", "Relu"), model.graph.inputs)
    with pytest.raises(InputError, match=r'b\["tf"\]'):
        model.to_graphdef()


def test_shapes_are_inferred():
    net = Net()
    net.Conv2D("conv", net.input("x", None, 9, 9, 2), normal(3, 3, 2, 4), **{**SAME, "strides": [1, 2, 2, 1]})
    net.MaxPool("pool", net.Add("sum", "conv", normal(4)), ksize=[1, 2, 2, 1], **{**SAME, "padding": "VALID"})
    net.MatMul("y", net.Reshape("flat", "pool", np.int32([-1, 64])), normal(7, 64), transpose_b=True)
    values = graphq.load(net.proto).values()
    assert [str(values[name].type) for name in ("pool", "y")] == ["float32[?,4,4,4]", "float32[?,7]"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("dtype: DT_FLOAT float_val: [1, 2]", np.float32([1, 2, 2])),
        ("dtype: DT_INT64", np.int64([0, 0, 0])),
        ("dtype: DT_HALF half_val: 15360", np.float16([1, 1, 1])),
        ("dtype: DT_QUINT8 int_val: 255", np.uint8([255] * 3)),
        ("dtype: DT_COMPLEX64 scomplex_val: [1, 2]", np.complex64([1 + 2j] * 3)),
        ('dtype: DT_STRING string_val: "a\\0"', np.array([b"a\0"] * 3, object)),
    ],
)
def test_a_short_list_repeats_its_last_value(text, expected):
    proto = text_format.Parse(f"{text} tensor_shape {{ dim {{ size: 3 }} }}", pb.TensorProto())
    np.testing.assert_array_equal(StoredTensor(proto, "t").numpy(), expected, strict=True)


@pytest.mark.parametrize("shape", [(), (0,), (2, 1)])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float16, ml_dtypes.bfloat16, complex, QUINT8])
def test_tensors_come_back(dtype, shape):
    array = np.ones(shape, dtype)
    stored = StoredTensor(encode_tensor(Tensor(array)), "t")
    assert (stored.numpy().tobytes(), stored.shape) == (array.tobytes(), shape)
    assert (stored.dtype, stored.dtype.metadata) == (array.dtype, array.dtype.metadata)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (counting_loop().SerializeToString()[:-9], "truncated"),
        (AWKWARD[:400].encode(), "truncated"),
        (b"\x08\x01\x12\x04\x0a\x00\x12\x00", "SavedModel.*freeze"),
        (b'node { name: "a" op: "Neg" input: "b" }', "reads 'b'"),
        (b'node { name: "a" op: "Neg" input: "a" }', "cycle"),
        (b'node { name: "a" op: "Neg" input: "b:1" } node { name: "b" op: "Placeholder" }', "result 1"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",  # a map is serialized in no fixed order
)
def test_a_bad_file_is_explained(content, cause):
    with pytest.raises(InputError, match=cause):
        graphq.load(content)


def test_so_is_the_folder_of_a_saved_model(tmp_path):
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(InputError, match="SavedModel"):
        graphq.load(tmp_path)


@pytest.mark.slow
def test_tensorflows_own_files(tmp_path):
    tf = pytest.importorskip("tensorflow")
    module = tf.Module()
    module.w = tf.Variable([1.0, 2.0])
    module.f = tf.function(
        lambda x: tf.while_loop(lambda y: y[0] < 9, lambda y: [y + module.w], [x]),
        input_signature=[tf.TensorSpec([2])],
        autograph=False,
    )
    proto = module.f.get_concrete_function().graph.as_graph_def(add_shapes=True)
    assert proto.library.function
    for source in (proto, text_format.MessageToBytes(proto)):
        assert type(proto).FromString(to_bytes(graphq.load(source))) == proto
    tf.saved_model.save(module, tmp_path)
    with pytest.raises(InputError, match="SavedModel"):
        graphq.load(tmp_path / "saved_model.pb")


@pytest.mark.slow
def test_the_signatures_are_tensorflows():
    registry = pytest.importorskip("tensorflow.python.framework.op_def_registry")

    def kind(argument):
        fixed = pb.DataType.Name(argument.type).removeprefix("DT_").lower()
        assert argument.type_attr or fixed in FIXED_TYPES
        return "*".join(filter(None, [argument.number_attr, argument.type_attr or fixed]))

    for name, signature in SIGNATURES.items():
        if name == "Quantize":  # only the old tool ever wrote it
            continue
        known = registry.get(name)
        assert signature.operands == tuple(map(kind, known.input_arg)), name
        assert signature.results == tuple(map(kind, known.output_arg)), name
        defaults = {
            attr.name: decode_attribute(pb.AttrValue.FromString(attr.default_value.SerializeToString()), name)
            for attr in known.attr
            if attr.HasField("default_value") and attr.name not in signature.implied
        }
        ours = {
            key: float(np.float32(x)) if isinstance(x, float) else x for key, x in signature.defaults.items()
        }
        assert ours == defaults, name
