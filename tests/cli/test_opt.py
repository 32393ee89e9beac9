import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from graphq import load, save
from graphq.cli import main
from graphq.pipeline import registered, registry
from tests.ir.sketches import operators, sketch

HEADER = "from graphq.rewrite import *\n"
NEGATIONS = "@rule(op.Neg(op.Neg(v.x)), keeps=EXACT)\ndef drop_negations(b, x):\n    return x\n"
SUBTRACTION = "@rule(op.Sub(v.x, op.Neg(v.y)), keeps=EXACT)\ndef add(b, x, y):\n    return b.Add(x, y)\n"
WRONG = "@rule(op.Relu(v.x), keeps=EXACT)\ndef drop_relu(b, x):\n    return x\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(registry, "_registrations", registered())
    body = 'a = Neg(x)  b = Neg(a)  ["act"] r = Relu(b)  i = Identity(r)  n = Neg(x)  ["last"] y = Sub(i, n)'
    save(sketch(body), "in.onnx")


def graphq(*arguments, rules=None, **options):
    if rules is not None:
        Path("rules.py").write_text(HEADER + rules, encoding="utf-8-sig")
        arguments += ("--rules", "rules.py")
    return CliRunner().invoke(main, arguments, catch_exceptions=False, **options)


def opt(*arguments, **options):
    return graphq("opt", "in.onnx", "-o", "out.onnx", *arguments, **options)


def test_the_default_pipeline_optimizes():
    assert opt().exit_code == 0
    assert "Identity" not in operators(load("out.onnx"))


def test_rules_replace_the_default_pipeline():
    assert opt(rules=NEGATIONS).stdout == "nodes: 6 -> 4\n"
    assert operators(load("out.onnx")) == ["Relu", "Identity", "Neg", "Sub"]


def test_a_file_may_list_its_rules_import_its_neighbours_and_register_passes():
    Path("neighbour_rules.py").write_text(HEADER + NEGATIONS)
    rules = """
import neighbour_rules
from graphq.pipeline import register
listed = [neighbour_rules.drop_negations]

@register
def drop_identities():
    return Rewrite(rule(op.Identity(v.x), keeps=EXACT)(lambda b, x: x))
"""
    assert opt("--passes", "drop-identities", rules=rules).exit_code == 0
    assert operators(load("out.onnx")) == ["Relu", "Neg", "Sub"]


def test_a_pipe_carries_the_model_and_nothing_else():
    model = Path("in.onnx").read_bytes()
    result = graphq("opt", "-", "-o", "-", "--profile", rules="print('hello')\n" + NEGATIONS, input=model)
    assert len(operators(load(result.stdout_bytes))) == 4
    assert "hello" in result.stderr and "drop_negations" in result.stderr


def test_the_profile_the_diff_and_the_origins():
    lines = opt(
        "--profile", "--diff-after", "rules", "--origins", rules=NEGATIONS + SUBTRACTION
    ).stdout.splitlines()
    assert "-  %a: float32[2,3] = Neg(%x)" in lines
    assert "  %y: float32[2,3] = Add(%i, %x)  # add, from last, n" in lines
    assert ["drop_negations", "1", "1"] in [line.split()[:3] for line in lines]


def test_verify_passes_a_right_rule():
    result = opt("--verify", rules=NEGATIONS)
    assert result.exit_code == 0 and "passes verified: 1" in result.stdout


def test_verify_names_the_wrong_rule_and_writes_nothing():
    result = opt("--verify", rules=NEGATIONS + WRONG + SUBTRACTION)
    assert result.exit_code == 1 and not Path("out.onnx").exists()
    assert all(part in result.stderr for part in ("drop_relu", "rules.py:5", "'act'"))


def test_verify_fails_if_it_could_check_nothing():
    save(sketch("a = Relu(x)  y = local.Unknown(a)"), "in.onnx")
    result = opt("--verify", rules=WRONG)
    assert result.exit_code == 1 and "nothing could be verified" in result.stderr
    assert not Path("out.onnx").exists()


def test_a_rule_that_only_removes_a_node_may_not_break_the_model():
    save(sketch("a = Transpose(x)  y = MatMul(x, a)", "(float[2,3] x) => (float[2,2] y)"), "in.onnx")
    result = opt(rules=WRONG.replace("Relu", "Transpose"))
    assert result.exit_code == 1 and "MatMul node 'y'" in result.stderr
    assert not Path("out.onnx").exists()


def test_verify_uses_the_given_samples():
    np.save("positive.npy", np.ones((2, 3), np.float32))
    assert opt("--verify", "--data", "positive.npy", rules=WRONG).exit_code == 0


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("def broken(:\n", "rules.py:2: not valid Python"),
        ("import absent\n", "rules.py:2: ModuleNotFoundError: No module named 'absent'"),
        (NEGATIONS.replace("op.Neg(v", "op.Negg(v"), "rules.py:2: ONNX has no operator 'Negg'"),
        (NEGATIONS.replace(", keeps=EXACT", ""), "rules.py:2: TypeError: rule() missing 1 required keyword"),
        (
            NEGATIONS.replace("return x", "return 1 / 0"),
            "rules.py:4: ZeroDivisionError: division by zero\nin rule",
        ),
        (NEGATIONS.replace("return x", "return 1"), "b.constant(...)\nin rule drop_negations (rules.py:2)"),
        (NEGATIONS.replace("v.x)", "v.x.where(lambda x: x.size))"), "rules.py:2: AttributeError"),
        (NEGATIONS.replace("return x", "return b.Neg(b.Neg(x))"), "still fire: rule drop_negations"),
        ("", "rules.py: no rule is defined"),
    ],
)
def test_a_fault_in_a_rules_file_gets_one_message_with_its_place(rules, message):
    result = opt(rules=rules)
    assert result.exit_code == 2 and message in result.stderr
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--rules", "absent.py"], "absent.py: No such file"),
        (["--passes", "inlin"], "did you mean 'inline'"),
        (["--passes", "upgrade-opset(version=new)"], "must be an integer"),
        (["--passes", "inline", "--print-after", "prepare"], "no pass called 'prepare' is in the pipeline"),
        (["--outputs", "y"], "only for a GraphDef"),
        (["-o", "absent/out.onnx"], "cannot write"),
    ],
)
def test_bad_usage_exits_with_2(arguments, message):
    result = opt(*arguments)
    assert result.exit_code == 2 and message in result.stderr


def test_bad_standard_input_is_named():
    assert "standard input: " in graphq("opt", "-", "-o", "-", input=b"").stderr


def test_passes_lists_every_pass_and_describes_one():
    listing = graphq("passes").stdout
    assert all(name in listing for name in registered()) and "version=13" in listing
    assert "`drop_requantize` | `EXACT`" in graphq("passes", "remove-requantize").stdout


def test_the_pass_reference_is_current():
    page = Path(__file__).parents[2] / "docs" / "pass-reference.md"
    remedy = "run: graphq passes --markdown > docs/pass-reference.md"
    assert graphq("passes", "--markdown").stdout == page.read_text(encoding="utf-8"), remedy


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "graphq", "--help"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in finished.stderr.splitlines()}
    assert "opt" in finished.stdout and "click" in imported
    assert imported.isdisjoint({"numpy", "onnx", "networkx"})


@pytest.mark.parametrize(
    ("result", "blamed"),
    [("b.Max(x, np.array(0.0))", "Max node"), ("b.Cast(b.Relu(b.Abs(x)), to=11)", "Sub node 'last'")],
)
def test_a_rule_that_mixes_types_is_refused_without_verify(result, blamed):
    pattern = "op.Relu(op.Neg(v.x))"
    failed = opt(
        rules=f"import numpy as np\n@rule({pattern}, keeps=EXACT)\ndef widen(b, x):\n    return {result}\n"
    )
    assert failed.exit_code == 1
    assert blamed in failed.stderr and "mixes float32 and float64" in failed.stderr
    assert not Path("out.onnx").exists()


def test_explaining_a_rule_needs_no_output():
    result = graphq("opt", "in.onnx", "--explain", "drop-negations", rules=NEGATIONS)
    assert result.stdout.splitlines()[:4] == [
        "drop_negations fired once; in what is left:",
        "drop_negations applies to 0 of 1 Neg nodes",
        "nearest misses:",
        "  1. <Neg 'n'>: %x is an input or a constant, not from Neg",
    ]
    assert graphq("opt", "in.onnx").exit_code == 2


def test_explaining_an_unknown_rule_names_the_nearest():
    result = opt("--explain", "drop_identty")
    assert "did you mean 'drop_identity'" in result.stderr
    assert not Path("out.onnx").exists()
