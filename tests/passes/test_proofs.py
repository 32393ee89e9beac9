"""The built-in rules that the pass reference calls proved are proved."""

from pathlib import Path

import pytest

from graphq.passes.proved import PROVED, is_proved
from graphq.rewrite import EXACT, op, rule, v
from graphq.testing import prove_rule
from tests.passes.rule_examples import EXAMPLES
from tests.passes.test_registry import LARGE_PATTERNS, reachable_rules

ONNX_RULES = [each for each in reachable_rules().values() if each.roots[0].op.domain != "tf"]


@pytest.mark.slow
@pytest.mark.parametrize("built_in", [*filter(is_proved, ONNX_RULES)], ids=lambda each: each.name)
def test_a_rule_on_the_list_is_proved(built_in):
    count = 3 if built_in.name in LARGE_PATTERNS else 12
    proof = prove_rule(built_in, examples=EXAMPLES.get(built_in.name, ()), count=count)
    assert proof.proved, f"{proof.reason}; mend that, or take the rule out of passes/proved.py"


def test_most_onnx_rules_are_on_the_list():
    assert {each.name for each in ONNX_RULES} >= PROVED
    assert sum(map(is_proved, ONNX_RULES)) >= 0.7 * len(ONNX_RULES)


def test_the_pass_reference_says_of_each_rule_whether_it_is_proved_and_what_it_assumes():
    page = (Path(__file__).parents[2] / "docs" / "pass-reference.md").read_text("utf-8")
    groups = [line[2:].split(": ") for line in page.splitlines() if line.startswith("- ")]
    stated = {name.strip("`"): label for label, names in groups for name in names.split(", ")}
    for each in ONNX_RULES:
        evidence = "Proved" if each.name in PROVED else "Tested"
        assert stated[each.name] == (f"{evidence}, assuming {each.assumes}" if each.assumes else evidence)


def test_a_plug_in_does_not_inherit_a_proof_by_name():
    @rule(op.Identity(v.x), keeps=EXACT)
    def drop_identity(b, x):
        return x

    assert drop_identity.name in PROVED and not is_proved(drop_identity)
