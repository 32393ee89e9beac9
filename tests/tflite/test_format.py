import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import graphq
from graphq.cli import main
from graphq.errors import InputError
from graphq.formats import to_bytes
from graphq.ir.verifier import verify
from graphq.rewrite import EXACT, Rewrite, op, rule, v
from graphq.runtime import CannotRun, open_session
from graphq.runtime.verification import Verify
from tests.tflite.models import (
    IMAGES,
    REAL,
    Interpreter,
    Net,
    convolutional,
    flatbuffer_utils,
    floats,
    operators,
    run,
    schema,
)


def saved(content):
    verify(model := graphq.load(content))
    once = to_bytes(model)
    assert to_bytes(graphq.load(once)) == once
    return once


def test_a_saved_model_has_the_same_outputs_tensors_and_signature():
    original = convolutional()
    first, second = (Interpreter(model_content=x) for x in (original, saved(original)))
    assert str(first.get_tensor_details()) == str(second.get_tensor_details())
    expected, actual = (x.get_signature_runner("main")(x=IMAGES[:1])["y"] for x in (first, second))
    np.testing.assert_array_equal(expected, actual)
    np.testing.assert_array_equal(
        open_session(graphq.load(original)).run({"image": IMAGES[:1]})["scores"], expected
    )


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(REAL.glob("*.tflite")), ids=lambda path: path.name)
def test_real_files_keep_their_outputs(path):
    x = floats(*Interpreter(str(path)).get_input_details()[0]["shape"])
    np.testing.assert_array_equal(run(saved(path.read_bytes()), x), run(path.read_bytes(), x))


def test_what_is_not_understood_is_kept():
    net = Net()
    x = net.input("x", [2])
    words = net.tensor("words", [1], "string", buffer=net.buffer(b"\1\0\0\0\x0c\0\0\0\x0e\0\0\0hi"))
    state = net.tensor("", [2], isVariable=True)
    y = net.add(
        "Acme", "y", x, words, state, customOptions=[1, 2, 3], intermediates=[net.tensor("inner", [0])]
    )
    net.model.metadata = [schema.MetadataT("author", net.buffer(b"someone"))]
    file = io.BytesIO(net.content(y))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog")

    content = saved(file.getvalue())
    model = flatbuffer_utils.read_model_from_bytearray(content)
    [operator], tensors = model.subgraphs[0].operators, model.subgraphs[0].tensors
    assert model.operatorCodes[operator.opcodeIndex].customCode == b"Acme"
    assert list(operator.customOptions) == [1, 2, 3]
    assert bytes(model.buffers[tensors[operator.inputs[1]].buffer].data).endswith(b"hi")
    assert tensors[operator.inputs[2]].isVariable and tensors[operator.intermediates[0]].name == b"inner"
    assert [(x.name, bytes(model.buffers[x.buffer].data)) for x in model.metadata] == [
        (b"author", b"someone")
    ]
    assert zipfile.ZipFile(io.BytesIO(content)).read("labels.txt") == b"cat\ndog"
    with pytest.raises(CannotRun, match=r"LiteRT cannot .*Acme"):
        open_session(graphq.load(content)).run({"x": floats(2)})


def test_subgraphs_still_run():
    net = Net()
    operands = net.input("condition", [1], "bool"), net.input("x", [2])
    net.graph.outputs = [net.add("IF", "y", *operands, shape=[2], options=schema.IfOptionsT(1, 2))]
    for name in ("ADD", "MUL"):
        net.subgraph()
        net.graph.outputs = [net.add(name, "y", net.input("x", [2]), np.float32([3, 4]))]
    content = saved(net.content(*net.graph.outputs))
    assert [run(content, [x], [1, 2])[0].tolist() for x in (True, False)] == [[4, 6], [3, 8]]


def test_weights_are_aligned_for_microcontrollers():
    content = saved(convolutional())
    start = np.frombuffer(content, np.uint8).ctypes.data
    buffers = flatbuffer_utils.convert_bytearray_to_object(content).buffers[1:]
    assert {(x.data.ctypes.data - start) % 16 for x in buffers} == {0}


def test_a_rule_on_the_dialect_is_applied_and_verified():
    tfl = op["tfl"]

    @rule(tfl.RELU(tfl.ADD(v.x, v.y)), keeps=EXACT)
    def fuse_relu(b, x, y):
        return b["tfl"].ADD(b["tfl"].MUL(x, 1), y, fused_activation_function="RELU")

    net, x = Net(), floats(2, 3)
    original = net.content(net.add("RELU", "y", net.add("ADD", "sum", net.input("x", [2, 3]), floats(3))))
    content = to_bytes(graphq.PassManager([Rewrite(fuse_relu)], observers=[Verify()]).run(original))
    assert [name for name, *_ in operators(content)] == ["MUL", "ADD"]
    np.testing.assert_array_equal(run(content, x), run(original, x))


def test_a_truncated_or_damaged_file_is_refused_or_loads():
    content, random = convolutional(), np.random.default_rng(0)
    for size in [8, 9, *random.integers(10, len(content) - 64, 20)]:
        with pytest.raises(InputError, match="truncated or damaged TensorFlow Lite model"):
            graphq.load(content[:size])
    refused = 0
    for _ in range(60):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[random.integers(8, len(content), 8)] = random.integers(256, size=8)
        try:
            str(model := graphq.load(damaged.tobytes())), to_bytes(model)
        except InputError:
            refused += 1
    assert refused


def test_show_and_compare_take_the_files(tmp_path):
    net = Net()
    quantization = schema.QuantizationParametersT(scale=[0.5], zeroPoint=[3])
    x = net.input("codes", [1, 2], "int8", quantization=quantization)
    (other := tmp_path / "other.tflite").write_bytes(net.content(net.add("DEQUANTIZE", "result", x)))
    net = Net()
    (original := tmp_path / "float.tflite").write_bytes(
        net.content(net.add("ABS", "y", net.input("x", [1, 2])))
    )

    assert (
        "%codes: int8[1,2](scale 0.5, zero point 3)" in CliRunner().invoke(main, ["show", str(other)]).stdout
    )
    [output] = graphq.compare(original, other, np.float32([[1.125, 2]]))
    assert (output.name, output.max_abs_error) == ("y", 0.125)


def test_a_name_that_promises_another_format_is_refused(tmp_path):
    onnx_model = Path(__file__).parents[2] / "examples" / "digits" / "model.onnx"
    for source, name in ((convolutional(), "model.onnx"), (onnx_model, "model.tflite")):
        with pytest.raises(InputError, match="does not convert between formats"):
            graphq.save(graphq.load(source), tmp_path / name)
    assert not any(tmp_path.iterdir())
