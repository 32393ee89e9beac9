"""What editors and type checkers know of `op` and `b`."""

import re

import onnx
import pytest

from graphq.rewrite import Builder, op
from tests.ir.sketches import producer, sketch
from tools import generate_stubs

RULE = """\
from graphq.ir import Value
from graphq.rewrite import Builder, op, v

op.Conv(v.x, v.w, v.bias.optional(), group=1, **v.rest) | op["acme"].Anything(*v.parts)
op.Rellu(v.x)

def build(b: Builder, x: Value) -> Value:
    b.Sofmax(x)
    b.Softmax(x, axes=-1)
    return b["acme"].Anything(b.Concat(x, b.Softmax(x, axis=-1), axis=0))
"""


def test_the_stubs_are_current():
    text = generate_stubs.PATH.read_text("utf-8")
    opset = int(re.search(r"opset (\d+)", text)[1])
    if opset > onnx.defs.onnx_opset_version():
        pytest.skip("the stubs come from a newer ONNX")
    assert text == generate_stubs.stubs(opset)


def test_a_prompt_completes_operators():
    assert "Softmax" in dir(op)
    assert {"Softmax", "constant"} < set(dir(Builder(producer(sketch("y = Abs(x)"), "y"), "test")))


@pytest.mark.slow
def test_mypy_catches_slips_and_nothing_else(monkeypatch, tmp_path):
    monkeypatch.chdir(generate_stubs.PATH.parents[2])  # to share the cache of the project's own run
    (path := tmp_path / "rules.py").write_text(RULE)
    report, _, _ = pytest.importorskip("mypy.api").run([str(path)])
    assert re.findall(r"rules\.py:(\d+): error", report) == ["5", "8", "9"], report
    assert 'has no attribute "Sofmax"' in report
