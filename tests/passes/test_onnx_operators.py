"""ONNX's own operator tests, through loading, saving and the optimizer.

ONNX makes its cases by importing one module an operator, which takes long. So the default tier imports
a few of those modules, and the slow tier takes every case.
"""

import importlib
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.case import node as node_cases
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

from graphq import PassManager, load
from graphq.ir import verify

SAMPLE = ("clip", "if_", "loop", "rangeop", "reshape", "sequence_map", "slice", "softmax", "center_crop_pad")


def sampled_cases():
    for name in SAMPLE:
        importlib.import_module(f"{node_cases.__name__}.{name}")
    return list(node_cases._NodeTestCases)


def all_cases():
    return load_model_tests(kind="node")


@pytest.fixture(scope="module", params=[sampled_cases, pytest.param(all_cases, marks=pytest.mark.slow)])
def cases(request):
    with warnings.catch_warnings(action="ignore"):
        found = request.param()
    assert len(found) > 50
    return found


def by_runtime(proto, feed):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(proto.SerializeToString(), options, enable_fallback=False).run(
        None, feed
    )


def by_reference(proto, feed):
    return ReferenceEvaluator(proto).run(None, feed)


def plain(data):
    if isinstance(data, onnx.TensorProto):
        return onnx.numpy_helper.to_array(data)
    return np.asarray(data) if isinstance(data, np.generic) else data


def agree(actual, expected, case):
    if isinstance(expected, list | tuple):
        return len(actual) == len(expected) and all(
            agree(*pair, case) for pair in zip(actual, expected, strict=True)
        )
    actual, expected = np.asarray(actual), np.asarray(plain(expected))
    if expected.dtype.kind in "OSU":
        return np.array_equal(actual, expected)
    same_type = (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    return same_type and np.allclose(
        actual.astype(float), expected.astype(float), case.rtol, case.atol, equal_nan=True
    )


def runs_correctly(run, proto, case):
    inputs, outputs = case.data_sets[0]
    feed = {info.name: plain(data) for info, data in zip(case.model.graph.input, inputs, strict=False)}
    try:
        return agree(run(proto, feed), outputs, case)
    except Exception:
        return False


def meaning(proto):
    """The text form leaves out the difference between an empty field and an unset one."""
    return onnx.printer.to_text(proto)


def test_loading_and_saving_changes_nothing(cases):
    assert not [case.name for case in cases if meaning(load(case.model).to_onnx()) != meaning(case.model)]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the cases overflow on purpose
def test_what_ran_correctly_still_does_after_optimize(cases):
    broken, checked = [], 0
    for case in cases:
        model = PassManager(["optimize"]).run(case.model)
        verify(model)
        optimized = model.to_onnx()
        if optimized.graph.node != case.model.graph.node:
            able = [run for run in (by_runtime, by_reference) if runs_correctly(run, case.model, case)]
            broken += [(case.name, run.__name__) for run in able if not runs_correctly(run, optimized, case)]
            checked += bool(able)
    assert not broken
    assert checked > len(cases) / 10
