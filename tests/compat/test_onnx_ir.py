import numpy as np
import onnx
import pytest

from graphq import PassManager
from graphq.rewrite import EXACT, Rewrite, op, rule, v
from graphq.testing import assert_equivalent
from tests.ir.sketches import operators, sketch

onnx_ir = pytest.importorskip("onnx_ir")

from onnx_ir.passes.common import IdentityEliminationPass  # noqa: E402

from graphq.compat.onnx_ir import from_onnx_ir_pass, to_onnx_ir_pass  # noqa: E402

negations = Rewrite(rule(op.Neg(op.Neg(v.x)), keeps=EXACT)(lambda b, x: x))


@pytest.fixture
def model():
    made = sketch("a = Neg(x)  i = Identity(a)  b = Neg(i)  y = Add(b, b)")
    addition = made.graph.nodes[-1]
    made.graph.set_input(addition, 1, made.graph.constant(np.arange(3, dtype=np.float32)))
    return made


def test_an_onnx_ir_pass_runs_among_graphqs(model):
    imported = from_onnx_ir_pass(IdentityEliminationPass(), keeps=EXACT)
    result = PassManager([imported, negations]).run(model)
    assert operators(result) == ["Add"]
    assert_equivalent(model, result, keeps=EXACT)
    assert not imported.apply(result)


def test_a_graphq_pass_runs_among_onnx_irs_with_external_data(model, tmp_path):
    onnx.save(model.to_onnx(), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    pipeline = onnx_ir.passes.Sequential(IdentityEliminationPass(), to_onnx_ir_pass(negations))
    result = pipeline(onnx_ir.load(tmp_path / "m.onnx"))
    assert [node.op_type for node in result.model.graph] == ["Add"]
    assert_equivalent(model, onnx_ir.to_proto(result.model), keeps=EXACT)
    assert not pipeline(result).modified
