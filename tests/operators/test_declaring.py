"""One declaration serves inference, folding, `check_rule`, verification, the quantizer and the debugger."""

import json
import sys
from importlib.metadata import EntryPoint

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import graphq
from graphq import plugins
from graphq.cli import main
from graphq.dialects import has_trait
from graphq.dialects.declared import DECLARED
from graphq.errors import InputError
from graphq.formats import graphdef
from graphq.ir import Op, Port
from graphq.operators import Trait, Type, composite, elementwise, kernel
from graphq.passes.partition import Partition
from graphq.rewrite import ROUNDING, Rewrite, op, rule, v
from graphq.runtime import open_session
from graphq.runtime.releases import oldest_onnxruntime
from graphq.runtime.validity import new_fault
from graphq.testing import check_rule
from tests.operators.models import LEAKIES, leaky_as_composite, leaky_as_kernel, load, parse, types_of

ONE = "m (float[N,6] x) => (float[?,?] out) { y = acme.Foo(x)  z = Relu(y)  out = Relu(z) }"


@pytest.mark.parametrize(
    ("types", "expected"),
    [
        (lambda x: x, "float32[N,6]"),
        (lambda x: Type(np.int8, [x.shape[0] * 2, x.shape[1] // 2]), "int8[(2*N),3]"),
        (lambda x, *, k: Type(x.dtype, (k + x.shape[0], None)), "float32[(N+3),y:1]"),
        (lambda x, k: Type("float16", (np.prod(x.shape) // k,)), "float16[(2*N)]"),
        (lambda x: Type(x.dtype, (max(x.shape),)), "float32"),
        (lambda x: Type(x.dtype, tuple(size for size in x.shape if size != 1)), "float32"),
        (lambda x: Type(x.dtype, (x.shape[5],)), "?"),
    ],
)
def test_types_follow_sizes_that_vary(types, expected):
    kernel("acme", "Foo", types=types)(lambda x, k=3: x)
    assert types_of(load(ONE))["y"] == expected


def test_a_fault_in_the_types_is_reported_with_its_line():
    kernel("acme", "Foo", types=lambda x: x.shap)(lambda x: x)
    with pytest.raises(InputError, match=r"acme.Foo node 'y' .*test_declaring.py:\d+: AttributeError"):
        types_of(load(ONE))


def test_a_declaration_holds_for_models_that_are_loaded_already():
    model = load(ONE)
    assert types_of(model)["z"] == "?"
    assert not has_trait(Op("acme", "Foo"), Trait.ELEMENTWISE)
    copy = model.copy()
    composite("acme", "Foo", traits=Trait.ELEMENTWISE)(lambda b, x: b.Cast(x, to=onnx.TensorProto.DOUBLE))
    assert types_of(model)["z"] == types_of(copy)["z"] == "float64[N,6]"
    assert has_trait(Op("acme", "Foo"), Trait.ELEMENTWISE)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: kernel("", "Relu", types=elementwise)(abs), "ONNX defines Relu already"),
        (lambda: composite(lambda b, x: x), "needs a domain"),
        (lambda: kernel("acme", types=Type()), "types must be a function"),
        (lambda: composite("acme", traits="elementwise"), "traits must be"),
        (lambda: composite("acme")(lambda b, x, k=1, bias=None: x), "operands before its attributes"),
    ],
)
def test_a_bad_declaration_is_refused(declare, message):
    with pytest.raises(InputError, match=message):
        declare()


FOLDABLE = """
    m (float[2] x) => (float[2] y) <float[2] c = {-4, 2}> {
        k = acme.Leaky<alpha = 0.5>(c)  a = acme.Leaky(x)  b = acme.Leaky(x)  y = Sum(a, b, k)
    }"""


@pytest.mark.parametrize("declare", LEAKIES)
def test_it_is_folded_and_merged(declare):
    declare()
    leaky, total = graphq.optimize(parse(FOLDABLE)).graph.nodes
    assert total.inputs[:2] == (leaky.output, leaky.output)
    assert total.input(2).numpy().tolist() == [-2, 2]


@pytest.mark.parametrize(
    "declare",
    [
        lambda: leaky_as_kernel(traits=Trait.STATEFUL),
        lambda: composite("acme", "Leaky")(lambda b, x, alpha=1.0: b.RandomNormalLike(x)),
    ],
)
def test_a_random_one_is_neither(declare):
    declare()
    assert len(graphq.optimize(parse(FOLDABLE)).graph.nodes) == 4


def emitting(factor):
    @rule(op.LeakyRelu(v.x.dtype("float32"), alpha=v.alpha), keeps=ROUNDING)
    def emit(b, x, alpha):
        return b["acme"].Leaky(x, alpha=factor * alpha)

    return emit


@pytest.mark.parametrize("declare", [leaky_as_kernel, leaky_as_composite])
def test_check_rule_checks_a_rule_that_emits_one(declare):
    declare()
    check_rule(emitting(1), count=8)
    with pytest.raises(AssertionError, match="breaks ROUNDING"):
        check_rule(emitting(2), count=8)


def test_check_rule_varies_the_attributes_of_one_that_is_matched():
    leaky_as_kernel()
    pattern = op["acme"].Leaky(v.x.dtype("float32"), alpha=v.alpha)
    check_rule(rule(pattern, keeps=ROUNDING)(lambda b, x, alpha: b.LeakyRelu(x, alpha=alpha)), count=8)
    with pytest.raises(AssertionError, match="breaks ROUNDING"):
        check_rule(rule(pattern, keeps=ROUNDING)(lambda b, x, alpha: b.LeakyRelu(x)), count=8)


def test_check_rule_uses_its_generator():
    def matrices(site):
        rows = site.operand(0, site.shape(2, 2), "float32")
        site.operand(1, (site.size(), rows.shape[1]), "float32")

    @kernel("acme", types=lambda x, w: Type(x.dtype, (x.shape[0], w.shape[0])), generator=matrices)
    def Dots(x, w):
        return x @ w.T

    pattern = op["acme"].Dots(v.x, v.w)
    check_rule(rule(pattern, keeps=ROUNDING)(lambda b, x, w: b.MatMul(x, b.Transpose(w))), count=8)


def test_a_rule_is_held_to_its_signature():
    leaky_as_kernel()
    model = parse("m (float[2] x) => (float[2] y) { y = Relu(x) }")

    def rewritten(**attrs):
        emit = rule(op.Relu(v.x), keeps=ROUNDING)(lambda b, x: b["acme"].Leaky(x, **attrs))
        return graphq.PassManager([Rewrite(emit)]).run(model).to_onnx()

    assert rewritten(alpha=0).graph.node[0].attribute[0].type == onnx.AttributeProto.FLOAT
    with pytest.raises(InputError, match="no attribute 'alpah'; did you mean 'alpha'"):
        rewritten(alpah=0)


def test_a_saved_model_states_the_types_that_onnx_cannot_infer():
    leaky_as_kernel()
    model = parse("m (float[N,2] x) => (float[N,2] y) { a = LeakyRelu(x)  y = Neg(a) }")
    for passes in ([], [Partition(["acme.*"])]):
        result = graphq.PassManager([Rewrite(emitting(1)), *passes]).run(model)
        onnx.checker.check_model(result.to_onnx(), full_check=True)
        [stated] = result.to_onnx().graph.value_info
        assert stated == onnx.helper.make_tensor_value_info("a", onnx.TensorProto.FLOAT, ["N", 2])
        assert oldest_onnxruntime(result) is None


def test_a_function_may_hold_an_operator_that_nobody_has_declared():
    model = load(ONE)
    assert new_fault(model, graphq.PassManager([Partition(["acme.*"])]).run(model)) is None


def test_a_tensorflow_operator():
    kernel("tf", "Triple", types=elementwise)(lambda x: 3 * x)
    model = graphdef.new_model(1000)
    node = model.graph.add(
        Op("tf", "Triple"), [model.graph.constant(np.float32([1, 2]))], {"T": np.dtype("f")}
    )
    model.graph.add_output(node.output, Port("y"))
    assert str(node.output.type) == "float32[2]"
    assert open_session(model).run({})["y"].tolist() == [3, 6]


FILE = """
import numpy as np
from graphq.operators import Trait, elementwise, kernel

@kernel("acme", types=elementwise, traits=Trait.ELEMENTWISE)
def Leaky(x, alpha=0.01):
    return np.where(x < 0, alpha * x, x)
"""


def test_a_plug_in_is_imported_when_its_operator_is_met(tmp_path, monkeypatch):
    (tmp_path / "acme_plugin.py").write_text(FILE)
    monkeypatch.syspath_prepend(tmp_path)
    entries = [EntryPoint(name, name, plugins.ENTRY_POINT_GROUP) for name in ("acme_broken", "acme_plugin")]
    monkeypatch.setattr(plugins, "entry_points", lambda group: entries)
    plugins.import_plugins.cache_clear()
    with pytest.warns(UserWarning, match="operators of the plug-in acme_broken are unknown"):
        assert types_of(load(FOLDABLE))["a"] == "float32[2]"
    del sys.modules["acme_plugin"]


def test_each_command_loads_a_file_of_operators(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    proto = parse("""
        m (float[N,64] x) => (float[N,64] y) {
            a = MatMul(x, u)  same = Identity(a)  b = acme.Leaky<alpha = 0.2>(same)  y = MatMul(b, w)
        }""")
    for name in "uw":
        weight = random.standard_normal((64, 64), np.float32)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(proto, "m.onnx")
    np.savez("data.npz", x=random.standard_normal((32, 64), np.float32))
    (tmp_path / "acme.py").write_text(FILE)

    def run(command):
        DECLARED.pop(Op("acme", "Leaky"), None)
        result = CliRunner().invoke(main, [*command.split(), "--rules", "acme.py"])
        assert result.exit_code == 0, result.output
        return result.stdout

    assert "%b: float32[N,64] = acme.Leaky" in run("show m.onnx")
    assert "passes verified: 1" in run("opt m.onnx -o o.onnx --verify")
    assert " values over " in run("calibrate m.onnx --data data.npz -o m.stats")
    run("quantize m.onnx --data data.npz -o q.onnx")
    assert "Leaky" in {node.op_type for node in onnx.load("q.onnx").graph.node}
    [output] = json.loads(run("compare m.onnx q.onnx --data data.npz --json"))["outputs"]
    assert 25 < output["sqnr_db"] < 80
    assert len(json.loads(run("debug m.onnx q.onnx --data data.npz --json"))["layers"]) >= 2


def test_a_pattern_that_a_declared_operator_cannot_match_is_refused():
    kernel("acme", "Leak", types=elementwise)(lambda x, alpha=0.5: np.maximum(x, alpha * x))
    rule(op["acme"].Leak(v.x, alpha=v.a), keeps=ROUNDING)(lambda b, **_: None)
    with pytest.raises(InputError, match=r"takes the operands \(x\), but is given 2"):
        rule(op["acme"].Leak(v.x, v.y), keeps=ROUNDING)(lambda b, **_: None)
    with pytest.raises(InputError, match="did you mean 'alpha'"):
        rule(op["acme"].Leak(v.x, alpa=v.a), keeps=ROUNDING)(lambda b, **_: None)
