"""Every registered pass and every built-in rule is held to its claims, so a new one cannot be missed."""

import importlib
import pkgutil
from functools import cache

import pytest

import graphq.passes
from graphq.dialects import tflite
from graphq.pipeline import Pass, create, registered
from graphq.rewrite import Rule
from graphq.runtime.inputs import generate_inputs
from graphq.testing import check_pass, check_rule
from graphq.testing.passes import rules_in
from tests.passes.fuse import spellings
from tests.passes.pass_examples import EXAMPLES as PASS_EXAMPLES
from tests.passes.rule_examples import EXAMPLES

pytestmark = pytest.mark.filterwarnings(
    "error:rule .* should expect",
    "ignore:nothing is fake-quantized",
    "ignore:fuse-.* does nothing in opset",
)

NAMES = [name for name, entry in registered().items() if entry.factory.__module__.startswith("graphq.")]

MOVES_AGAIN = {"rename", "set-shapes", "weights-rounded"}
"""A name that was changed is gone. Like TensorFlow's tool, rounding moves values to the middles of buckets,
which narrows their range each time."""

OPTIONS = {
    "cut": {"add_outputs": ["t"]},
    "partition": {"takes": ["Add", "Mul", "Neg", "Relu", "Reshape", "If", "Identity"]},
    "rename": {"names": {"t": "y", "y": "t"}},
    "set-shapes": {"dims": {"N": "rows"}},
}
"""For the passes that do nothing by default."""

LARGE_PATTERNS = {"fuse-attention", "fuse-rotary", *spellings.EXAMPLES}
"""They are slow to grow and seldom match, so the quick tests try only their examples."""


def grown(name, count):
    return max(count - 30, 0) if name in LARGE_PATTERNS else count


def quick_and_thorough(quick, thorough):
    return pytest.mark.parametrize("count", [quick, pytest.param(thorough, marks=pytest.mark.slow)])


@cache
def reachable_rules():
    """By function, since a pass may narrow a rule's pattern."""
    return {rule.function: rule for name in NAMES for rule in reversed(rules_in(create(name)))}


@cache
def defined_rules():
    modules = pkgutil.walk_packages(graphq.passes.__path__, "graphq.passes.")
    members = (x for module in modules for x in vars(importlib.import_module(module.name)).values())
    return list(dict.fromkeys(x for x in members if isinstance(x, Rule)))


class OnGeneratedData(Pass):
    """A pass that wants samples, given some that suit each model."""

    def __init__(self, name):
        self.name, self.keeps = name, create(name).keeps

    def apply(self, model):
        return create(self.name, data=generate_inputs(model, 2)).apply(model)


@quick_and_thorough(10, 40)
@pytest.mark.parametrize("name", NAMES)
def test_pass_keeps_its_claims(name, count):
    step = OnGeneratedData(name) if "data" in registered()[name].options else name
    step = create(name, **OPTIONS[name]) if name in OPTIONS else step
    examples = [PASS_EXAMPLES[name]()] if name in PASS_EXAMPLES else []
    check_pass(step, examples=examples, count=grown(name, count), idempotent=name not in MOVES_AGAIN)


@quick_and_thorough(10, 35)
@pytest.mark.parametrize("rule", reachable_rules().values(), ids=lambda rule: rule.name)
def test_rule_keeps_its_claim(rule, count):
    check_rule(rule, examples=EXAMPLES.get(rule.name, ()), count=grown(rule.name, count))


def test_no_rule_escapes_the_registry():
    """No TensorFlow Lite models are grown, so those rules have tests of their own, in tests/tflite."""
    growable = [rule for rule in defined_rules() if rule.roots[0].op.domain != tflite.DOMAIN]
    assert len(growable) > 50
    assert [rule for rule in growable if rule.function not in reachable_rules()] == []


def test_every_example_belongs_to_a_rule():
    assert EXAMPLES.keys() <= {rule.name for rule in defined_rules()}
