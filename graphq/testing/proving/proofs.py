"""Proving a rule on each model that `check_rule` has tested it on."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import onnx

from graphq.formats import load
from graphq.ir import Type
from graphq.numerics import LOSSY
from graphq.pipeline import PassManager
from graphq.rewrite import Rewrite, Rule
from graphq.runtime import CannotRun
from graphq.runtime.equivalence import Baseline
from graphq.runtime.hard_sizes import open_axes, resized
from graphq.testing.examples import Example
from graphq.testing.proving.claims import OutOfScope, Undecided
from graphq.testing.proving.instances import Instance
from graphq.testing.proving.scope import Case, Proof, describe
from graphq.testing.proving.symbolic import MAX_ELEMENTS, TOO_LARGE
from graphq.testing.rules import check_rule

_MAX_UNDECIDED = 3
"""After one model is undecided there is no proof, but another may still give a counterexample."""

_NOTHING_FREE = "have only constants and shapes to rewrite"


def prove_on(rule: Rule, examples: Sequence[Example]) -> Proof:
    """Prove a rule on examples. There is a proof only if every example that is within the limits has one."""
    __tracebackhide__ = True
    if rule.keeps == LOSSY:
        return Proof(False, reason="LOSSY claims nothing about the numbers")
    proved: set[Hashable] = set()
    cases, reasons, left_out = [], [], Counter[str]()
    made_in_proofs, made_in_tests = set[str](), dict[str, str]()
    distinct = {
        (x.proto.SerializeToString(deterministic=True), *map(repr, x.feed.values())): x for x in examples
    }
    for example in sorted(distinct.values(), key=lambda x: sum(array.size for array in x.feed.values())):
        try:
            cases.append(_prove_at_some_size(rule, example, proved))
            made_in_proofs |= _operators_made(rule, example)
        except OutOfScope as kind:
            left_out[str(kind)] += 1
            if str(kind) != _NOTHING_FREE:
                made_in_tests |= dict.fromkeys(_operators_made(rule, example), str(kind))
        except Undecided as reason:
            reasons.append(str(reason))
            if len(reasons) == _MAX_UNDECIDED:
                break
    if reasons or not cases:
        return Proof(False, reason=reasons[0] if reasons else f"its models {' or '.join(left_out)}")
    if name := min(made_in_tests.keys() - made_in_proofs, default=None):  # a branch that no proof covers
        return Proof(False, reason=f"it makes {name} nodes only in models that {made_in_tests[name]}")
    return Proof(True, describe(rule, cases, left_out), cases=cases)


def _operators_made(rule: Rule, example: Example) -> set[str]:
    rewritten = PassManager([Rewrite(rule)]).run(load(example.proto))
    return {str(node.op) for node in rewritten.graph.all_nodes() if node.origin}


def _prove_at_some_size(rule: Rule, example: Example, proved: set[Hashable]) -> Case:
    __tracebackhide__ = True
    try:
        return _prove_model(rule, example, proved)
    except OutOfScope as kind:
        if str(kind) != TOO_LARGE or (smaller := _with_short_axes(example)) is None:
            raise
    return _prove_model(rule, smaller, proved)


def _with_short_axes(example: Example) -> Example | None:
    """The example with its open dimensions set to 2 and 3, or only to 2 if it does not run on those."""
    groups = open_axes(load(example.proto), example.feed)
    # A group that shares an axis with an earlier one only joins those that happen to be equally long.
    groups = [axes for i, axes in enumerate(groups) if not any({*axes} & {*x} for x in groups[:i])]
    for sizes in ((2, 3), (2,)) if groups else ():
        feed = resized(example.feed, dict(zip(groups, itertools.cycle(sizes))), np.random.default_rng(0))
        if _runs(smaller := replace(example, feed=feed)):
            return smaller
    return None


def _runs(example: Example) -> bool:
    try:
        Baseline(load(example.proto), [example.feed])
    except CannotRun:
        return False
    return True


def _prove_model(rule: Rule, example: Example, proved: set[Hashable]) -> Case:
    __tracebackhide__ = True
    if not isinstance(example.proto, onnx.ModelProto):
        raise Undecided("the table of operators is ONNX's, and this is a GraphDef")
    instance = Instance(rule, example)
    if any(x.size > MAX_ELEMENTS for x in (instance.inputs | instance.constants).values()):
        raise OutOfScope(TOO_LARGE)
    if not _runs(example):
        raise OutOfScope("do not run at their sizes")
    try:
        _settle(rule, instance, proved)
    except Undecided:
        if not instance.free_constants:
            raise
        instance.fixed |= instance.free_constants
        _settle(rule, instance, proved)
    if not instance.varies:
        raise OutOfScope(_NOTHING_FREE)
    types = {name: Type(x.dtype, x.shape) for name, x in (instance.inputs | instance.constants).items()}
    inputs, free, fixed = (
        {name: types[name] for name in sorted(names)}
        for names in (instance.inputs.keys() - instance.fixed, instance.free_constants, instance.fixed)
    )
    return Case(instance.opset, inputs, free, fixed, instance.opaque, onnx.printer.to_text(example.proto))


def _settle(rule: Rule, instance: Instance, proved: set[Hashable]) -> None:
    """Return only if there is no counterexample. One that ONNX Runtime confirms is an `AssertionError`."""
    __tracebackhide__ = True
    is_in_doubt = False
    for counterexample in instance.counterexamples(proved):
        is_in_doubt = True
        with contextlib.suppress(CannotRun):
            check_rule(rule, examples=[counterexample], count=0)
    if is_in_doubt:
        unknown = f"; it knows nothing of {', '.join(instance.opaque)} here" if instance.opaque else ""
        raise Undecided(f"the prover found a difference that ONNX Runtime does not confirm{unknown}")
