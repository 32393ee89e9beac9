"""Proving a rule on the models that `check_rule` grows, for every value of their inputs.

`symbolic` runs a model on `terms`, by the table in `semantics`. Each element of an output that the rule
changes is a claim, which `exact` or `reals` decides.
"""

from collections.abc import Iterable

from graphq.rewrite import Rule
from graphq.testing.models import GivenExample
from graphq.testing.proving.scope import Proof
from graphq.testing.rules import checked_examples

__all__ = ["Proof", "prove_rule"]


def prove_rule(rule: Rule, *, examples: Iterable[GivenExample] = (), count: int = 200) -> Proof:
    """Run `check_rule`, then show on each of its models that the rule holds for all values of the inputs.

    A counterexample that ONNX Runtime confirms is an `AssertionError`. Otherwise the result says what
    is proved, or why nothing is.
    """
    __tracebackhide__ = True
    from graphq.testing.proving.proofs import prove_on  # z3 is an extra that the other checks do without

    return prove_on(rule, checked_examples(rule, examples, count))
