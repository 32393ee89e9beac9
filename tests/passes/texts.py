"""Small models from text, and what a pass makes of them."""

import numpy as np
import onnx

from graphq import PassManager, load
from graphq.ir import verify
from graphq.rewrite import Rewrite, explain
from graphq.runtime.equivalence import Baseline

SYMBOLS = ({"N": 2, "S": 5, "T": 3}, {"N": 1, "S": 1, "T": 4}, {"N": 0, "S": 3, "T": 1})
"""Sizes to run each model with. An empty batch is where most shape rewrites go wrong."""


def parse(text, opset=17):
    """`(inputs) => (outputs) <constants> { nodes }`. An input with a capital name becomes a random weight."""
    imports = f'"" : {opset}, "local" : 1' if "local." in text else f'"" : {opset}'
    proto = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> test {text}")
    random = np.random.default_rng(0)
    for info in [info for info in proto.graph.input if info.name[0].isupper()]:
        weight = _array(info, {}, random)
        weight = np.abs(weight) + 1 if info.name == "Variance" else weight
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, info.name))
        proto.graph.input.remove(info)
    return proto


def feeds(proto, symbols=SYMBOLS):
    random = np.random.default_rng(1)
    if not any(dim.dim_param for info in proto.graph.input for dim in info.type.tensor_type.shape.dim):
        symbols = symbols[:2]
    return [{info.name: _array(info, sizes, random) for info in proto.graph.input} for sizes in symbols]


def _array(info, sizes, random):
    tensor = info.type.tensor_type
    shape = [sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
    numbers, dtype = random.standard_normal(shape), onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return np.asarray(numbers > 0 if dtype == np.bool_ else numbers, dtype)


def ops(model):
    return " ".join(node.op.name for node in model.graph.all_nodes())


def rewritten(step, source, opset=17, symbols=SYMBOLS):
    """The result of a pass, once it is known to be valid, equivalent and final."""
    proto = parse(source, opset) if isinstance(source, str) else source
    model = PassManager([step]).run(proto)
    verify(model)
    onnx.checker.check_model(model.to_onnx())
    mismatch = Baseline(load(proto), feeds(proto, symbols)).mismatch(model, step.keeps)
    assert mismatch is None, f"{mismatch}\n{model}"
    assert not step.apply(load(model.to_onnx())), f"a second run changes\n{model}"
    return model


def assert_fires(rule, text, leaving, opset=17, symbols=SYMBOLS):
    model = rewritten(Rewrite(rule), text, opset, symbols)
    assert ops(model) == leaving, str(model)


def assert_declines(rule, text, reason="", opset=17):
    model = load(parse(text, opset))
    assert not Rewrite(rule).apply(model), str(model)
    explanation = explain(rule, model.graph.nodes[-1])
    assert reason in explanation, explanation
