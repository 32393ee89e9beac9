import json

import numpy as np
import onnx

from graphq.passes.qdq import IntegerIO
from graphq.runtime import open_session
from tests.passes.qdq.models import declines, feed, model, qparams, run

QPARAMS = {**qparams("g", 0.03125, 128), **qparams("h", 0.25, -3, np.int8)}
BODY = "q = Q(x, g) a = DQ(q, g) e = Exp(a) r = Q(e, h) y = DQ(r, h) z = Shape(x)"


def recorded(model):
    (entry,) = model.to_onnx().metadata_props
    assert entry.key == "graphq.integer_io"
    return json.loads(entry.value)


def test_the_recorded_qparams_turn_the_integer_model_back_into_the_float_one():
    before = model("float[N,8] x", BODY, outputs="y, z", **QPARAMS)
    after = before.copy()
    assert IntegerIO().apply(after)
    assert not IntegerIO().apply(after)
    onnx.checker.check_model(after.to_onnx(), full_check=True)
    assert not before.to_onnx().metadata_props

    x, y = recorded(after)["inputs"]["x"], recorded(after)["outputs"]["y"]
    integers = np.clip(np.rint(feed(before)["x"] / x["scale"]) + x["zero_point"], 0, 255).astype(x["dtype"])
    found = open_session(after).run({"x": integers})["y"]
    assert found.dtype.name == y["dtype"] == "int8"
    np.testing.assert_array_equal((found.astype(int) - y["zero_point"]) * y["scale"], run(before)["y"])


def test_each_side_can_be_done_alone():
    subject = model("float[N,8] x", BODY, outputs="y, z", **QPARAMS)
    IntegerIO(outputs=False).apply(subject)
    assert (subject.graph.inputs[0].dtype, subject.graph.outputs[0].dtype) == (np.uint8, np.float32)
    IntegerIO().apply(subject)
    assert [list(recorded(subject)[side]) for side in ("inputs", "outputs")] == [["x"], ["y"]]


def test_an_input_that_is_also_read_as_a_float_stays():
    assert declines(IntegerIO(), model("float[8] x", "q = Q(x, g) a = DQ(q, g) y = Add(a, x)", **QPARAMS))
