"""What the manual promises to keep is what the modules export, so neither grows by accident."""

import importlib
import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[1] / "docs" / "architecture.md"
SECTION = PAGE.read_text("utf-8").split("## What is public")[1]
PROMISED = dict(re.findall(r"^\| `(graphq[\w.]*)` \| (.*) \|$", SECTION, re.M))


def test_the_table_is_found():
    assert {"graphq", "graphq.rewrite"} < PROMISED.keys()


@pytest.mark.parametrize("name", PROMISED)
def test_a_module_exports_what_is_promised(name):
    if name == "graphq.compat.onnx_ir":
        pytest.importorskip("onnx_ir")
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(re.findall(r"`(\w+)`", PROMISED[name]))
    assert all(hasattr(module, each) for each in module.__all__)
