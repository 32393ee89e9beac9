import numpy as np
import pytest

from graphq import PassManager, optimize
from graphq.dialects.masks import is_additive_mask, is_mask
from graphq.errors import CheckError
from graphq.passes.simplify import pairs
from graphq.rewrite import EXACT, Rewrite, op, rule, v
from graphq.runtime.inputs import generate_inputs
from graphq.runtime.validity import new_fault
from tests.ir.sketches import operators, sketch

CHAIN = "a = Relu(x)  y = Neg(a)"
AFTER_UNKNOWN = "u = local.Unknown(x)  a = Relu(x)  b = MatMul(a, w)  y = Add(b, u)"
ALREADY_WRONG = "u = Transpose<perm=[0,1,2]>(x)  a = Relu(x)  b = MatMul(a, w)  y = Add(b, u)"


def rewritten(model, make, pattern=op.Relu(v.x)):  # noqa: B008
    return PassManager([Rewrite(rule(pattern, keeps=EXACT)(make))]).run(model)


@pytest.mark.parametrize("body", [CHAIN, AFTER_UNKNOWN, ALREADY_WRONG])
@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (lambda b, x: b.Max(x, 0), None),
        (lambda b, x: b["acme"].Rectify(x), None),
        (lambda b, x: b.Reshape(x, np.float32([2, 3])), "Reshape"),
        (lambda b, x: b.Concat(x, x, axis=2), "Concat"),
        (lambda b, x: b.Add(x, np.ones(5, np.float32)), "Add"),
        (lambda b, x: b.Transpose(x), "MatMul|Neg"),
    ],
)
def test_only_a_new_fault_counts(body, make, fault):
    before = sketch(body, stored="float[3,3] w = {1,2,3,4,5,6,7,8,9}")
    found = new_fault(before, rewritten(before, make))
    assert found is None if fault is None else any(name in found for name in fault.split("|"))


def test_the_runtime_checks_its_own_operators():
    before = sketch(CHAIN)
    assert new_fault(before, rewritten(before, lambda b, x: b["com.microsoft"].Gelu(x))) is None
    assert "Gelu" in new_fault(before, rewritten(before, lambda b, x: b["com.microsoft"].Gelu(x, x)))


@pytest.mark.parametrize(
    "make",
    [lambda b, x: b["acme"].Rectify(x), lambda b, x: b.Abs(b["acme"].Rectify(x))],
    ids=["unknown", "after an unknown one"],
)
@pytest.mark.parametrize("pattern", [op.Relu(v.x.rank(2)), op.Relu(v.x)], ids=["guarded", "unguarded"])
def test_a_replacement_takes_the_type_that_it_lacks(make, pattern):
    before = sketch("a = Relu(x)  b = Neg(a)  c = Relu(b)  d = Neg(c)  e = Relu(d)  y = Neg(e)")
    after = rewritten(before, make, pattern)
    assert operators(after).count("Rectify") == 3
    assert str(after.copy().values()["e"].type) == "float32[2,3]"


@pytest.mark.parametrize(
    ("kind", "body", "flags", "additive"),
    [
        ("float", "n = Sub(one, z)  p = Mul(n, low)  s = Add(x, p)  y = Softmax(s)", True, None),
        ("bool", "n = Not(z)  s = Where(n, low, x)  y = Softmax(s)", True, None),
        ("float", "s = Add(x, z)  y = Softmax(s)", False, True),
        ("float", "p = Mul(z, low)  s = Tanh(p)  y = Softmax(s)", False, False),
    ],
)
def test_a_mask_is_known_by_its_use(kind, body, flags, additive):
    signature = f"(float[4,8] x, {kind}[4,8] z) => (float[4,8] y)"
    model = sketch(body, signature, stored="float one = {1}, float low = {-1e30}")
    z = model.graph.inputs[1]
    assert is_mask(z) == flags and additive in (None, is_additive_mask(z))
    assert (generate_inputs(model, 1)[0]["z"][:, :4] == 1).all() == flags


def test_generated_inputs_do_not_depend_on_names():
    def generated(name, length):
        signature = f"(float[1,2,{length},4] {name}, float[1,2,1,4] x) => (float[1,2,?,4] y)"
        return [*generate_inputs(sketch(f"y = Concat<axis=2>({name}, x)", signature), 1)[0].values()]

    plain, suggestive = generated("a", "n"), generated("mask", "past_length")
    assert plain[0].shape == (1, 2, 0, 4) and all(map(np.array_equal, plain, suggestive))


def test_optimize_in_python_gives_no_invalid_model(monkeypatch):
    wrong = rule(op.Relu(v.x), keeps=EXACT)(lambda b, x: b.Add(x, np.arange(5, dtype=np.float32)))
    monkeypatch.setattr(pairs, "RULES", (wrong,))
    with pytest.raises(CheckError, match="Add"):
        optimize(sketch(CHAIN))
