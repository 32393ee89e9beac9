import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from graphq import save
from graphq.cli import main
from graphq.testing import proving
from tests.ir.sketches import sketch

RULES = """
from graphq.rewrite import *

@rule(op.Neg(op.Neg(v.x)), keeps=EXACT)
def drop_negations(b, x):
    return x

@rule(op.Not(v.x.constant()), keeps=EXACT)
def fold_not(b, x):
    return b.constant(~x.numpy())

@rule(op.Abs(v.x.dtype("int32")), keeps=EXACT, opset=12)
def spoil_one_number(b, x):
    return b.Where(b.Equal(b.Mul(x, 3), 3 * 41152263), b.Neg(x), b.Max(x, b.Neg(x)))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def check(*arguments, rules=RULES):
    Path("rules.py").write_text(rules)
    return CliRunner().invoke(main, ["check", "rules.py", "--count", "4", *arguments], catch_exceptions=False)


def outcomes(result):
    return dict(line.split(maxsplit=1) for line in result.stdout.splitlines())


def test_each_rule_gets_a_line():
    result = check()
    assert result.exit_code == 0
    assert outcomes(result) == dict.fromkeys(["drop_negations", "fold_not", "spoil_one_number"], "tested")


def test_proving_finds_what_testing_missed():
    result = check("--prove")
    proved, undecided, wrong = outcomes(result).values()
    assert proved.startswith("proved bit for bit") and undecided.startswith("tested, not proved: ")
    assert wrong.startswith("FAILED: output 'y' is -41152263 instead of 41152263")
    assert result.exit_code == 1
    assert (
        "1 of 3 rules failed" in result.stderr and "check_rule(spoil_one_number, examples=" in result.stderr
    )


def test_an_undecided_rule_is_no_failure():
    result = check("--prove", "--rule", "fold_not")
    assert (result.exit_code, list(outcomes(result))) == (0, ["fold_not"])


def test_an_example_is_a_model_on_which_the_rule_must_fire():
    save(sketch("n = Neg(x)  y = Neg(n)"), "model.onnx")
    result = check("--example", "model.onnx", "--rule", "drop_negations", "--rule", "fold_not")
    assert outcomes(result)["drop_negations"] == "tested"
    assert outcomes(result)["fold_not"].startswith("FAILED: does not fire on an example")


@pytest.mark.parametrize(
    ("arguments", "rules", "message"),
    [
        ((), "x = 1", "there is no rule in rules.py"),
        ((), "x = 1\n1 / 0", "rules.py:2: ZeroDivisionError"),
        (("--rule", "fold_nut"), RULES, "did you mean 'fold_not'"),
        (("--example", "missing.onnx"), RULES, "missing.onnx"),
        (("missing.py",), RULES, "missing.py"),
    ],
)
def test_bad_input_is_refused_before_anything_is_checked(arguments, rules, message):
    result = check(*arguments, rules=rules)
    assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr


def test_only_proving_needs_z3(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("graphq.testing.proving.")]:
        monkeypatch.delitem(sys.modules, name)
        monkeypatch.delattr(proving, name.rpartition(".")[2], raising=False)
    monkeypatch.setitem(sys.modules, "z3", None)
    assert check("--rule", "fold_not").exit_code == 0
    assert "| proved |" in CliRunner().invoke(main, ["passes", "simplify"]).stdout
    result = check("--prove")
    assert result.exit_code == 2 and "'prove' extra" in result.stderr
