"""The table of operators, evaluated on numbers, gives what ONNX's reference implementation gives."""

from collections import Counter
from random import Random

import numpy as np
import pytest

from graphq.formats import load
from graphq.ir import Op
from graphq.numerics import NOTHING
from graphq.runtime import CannotRun, open_session
from graphq.runtime.reference import ReferenceSession
from graphq.testing import signatures
from graphq.testing.choices import DeadEnd, Record
from graphq.testing.examples import blank_model, finish
from graphq.testing.focus import Focus
from graphq.testing.growing import Grower
from graphq.testing.hints import hints_in
from graphq.testing.proving.claims import Claim, OutOfScope, Undecided
from graphq.testing.proving.evaluation import evaluate
from graphq.testing.proving.semantics import TABLE
from graphq.testing.proving.symbolic import Interpreter
from graphq.testing.proving.terms import constants, subterms
from graphq.testing.site import GENERATORS, any_node
from graphq.testing.text import pasteable

OPSETS = (24, 21, 13, 18, 11, 23, 10, 7)
DTYPES = (None, None, "float16", None, "int32", "float64", "uint8", None, "int64")
EDGES = (np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, 1.5, 2.5, -2.5, 255.5, 2.0**31, 1e-40, 3e38)


@pytest.fixture(autouse=True)
def quantized_convolutions(monkeypatch):
    def grow(site):
        x = site.operand(0, (1, 2, 3, site.size()), np.uint8)
        w = site.operand(3, (2, 2, site.choose((1, 2)), 1), np.int8, weight=True)
        for index, scale, quantized in (
            (1, 0.1, x.dtype),
            (4, site.choose((0.02, [0.02, 0.05])), w.dtype),
            (6, 0.5, x.dtype),
        ):
            site.parameter(index, scale, np.float32)
            site.parameter(index + 1, np.full(np.shape(scale), site.choose((0, 3, 100))), quantized)
        if site.has(8):
            site.parameter(8, [700, -90], np.int32)
        site.attribute("pads", [None, [1, 0, 0, 1]])

    monkeypatch.setitem(GENERATORS, Op("", "QLinearConv"), grow)


def grown_models(name, count):
    random, pattern = Random(0), any_node(Op("", name))
    opsets = [version for version in OPSETS if signatures.expressible(pattern, version)]
    for index in range(count):
        dtype = DTYPES[index % len(DTYPES)]
        record = Record(random, focus=Focus(dtype=dtype and np.dtype(dtype)))
        try:
            grower = Grower(blank_model({"": opsets[index % len(opsets)]}), record, hints_in(), NOTHING)
            yield finish(grower, grower.grow_all([pattern]))
        except DeadEnd:
            continue


def feeds(example, name, random):
    """An operator that claims every bit is also held to it on the edges of its types."""

    def drawn(like, at_the_edges):
        if at_the_edges and like.dtype.kind in "iu":
            return random.integers(np.iinfo(like.dtype).min, np.iinfo(like.dtype).max, like.shape, like.dtype)
        numbers = random.normal(0, 2 if like.dtype.kind == "f" else 20, like.shape)
        edges = EDGES[3:] if name == "MaxPool" else EDGES  # the reference's pool fails on NaN
        return np.where(
            random.random(like.shape) < 0.6 * at_the_edges, random.choice(edges, like.shape), numbers
        )

    # The reference resizes by multiplying with weights, even to take the nearest element.
    for at_the_edges in {False, TABLE[name].bit_exact and name != "Resize"}:
        feed = dict(example.feed)
        for key, domain in example.free.items():
            numbers = drawn(feed[key], at_the_edges)
            is_ready = numbers.dtype == feed[key].dtype and domain == type(domain)()
            feed[key] = numbers if is_ready else domain.fit(numbers.astype(float), feed[key].dtype)
        yield feed


def by_the_table(model, feed):
    """For each output, its values and where they are defined. None if the table leaves the node opaque."""
    interpreter = Interpreter(lambda tensor: constants(tensor.numpy()), bit_exact=False)
    outputs = interpreter.run(model.graph, [constants(np.asarray(feed[x.name])) for x in model.graph.inputs])
    results = {}
    for port, terms in zip(model.graph.ports, outputs, strict=True):
        if not any(term.op == "opaque" for term in subterms(terms.flat)):
            claims = [Claim(term, term).with_conditions() for term in terms.flat]
            columns = ([evaluate(claim[index]) for claim in claims] for index in (0, 2))
            results[port.name] = [np.array(column).reshape(terms.shape) for column in columns]
    return results


def agrees(name, ours, theirs):
    for key, (values, defined) in ours.items():
        expected = np.asarray(theirs[key])
        if expected.shape != values.shape or (values.size and expected.dtype != values.dtype):
            return False
        # A formula over the reals may overflow in float16, where an implementation takes care not to.
        counts = defined.astype(bool) & (
            TABLE[name].bit_exact or values.dtype != np.float16 or np.isfinite(values)
        )
        actual, expected = values[counts], expected[counts]
        if TABLE[name].bit_exact and name not in ("Pow", "Sum"):
            same = np.array_equal(actual, expected, equal_nan=expected.dtype.kind == "f")
        elif expected.dtype.kind == "f":
            margin = 30 * np.finfo(np.float16 if expected.dtype == np.float16 else np.float32).eps
            largest = np.abs(expected).max(initial=1, where=np.isfinite(expected))
            same = np.allclose(actual, expected, rtol=0, atol=margin * largest, equal_nan=True)
        else:
            same = np.abs(actual.astype(int) - expected).max(initial=0) <= name.startswith("QLinear")
        if not same:
            return False
    return True


def oracle_that_agrees(name, model, feed, ours):
    """The reference ignores some attributes and older opsets. There ONNX Runtime has the last word."""
    have_run = False
    for oracle, opener in (
        ("reference", ReferenceSession),
        ("runtime", lambda x: open_session(x, optimize=False)),
    ):
        try:
            if agrees(name, ours, opener(model).run(feed)):
                return oracle
            have_run = True
        except CannotRun:
            continue
    return None if have_run else "neither can run it"


def normalizes_equal_values(model):
    """Then only the rounding of their mean is left, and it is amplified."""
    operands = (x.input(0) for x in model.graph.nodes if x.op.name.endswith("Normalization"))
    return any(x.const is not None and len(np.unique(x.numpy())) == 1 for x in operands)


def check_entry(name, count):
    random, outcomes = np.random.default_rng(0), Counter()
    for example in grown_models(name, count):
        model = load(example.proto)
        if normalizes_equal_values(model):
            continue
        for feed in feeds(example, name, random):
            try:
                ours = by_the_table(model, feed)
            except (OutOfScope, Undecided):  # such as a Dropout in training, which is random
                continue
            if ours:
                oracle = oracle_that_agrees(name, model, feed, ours)
                assert oracle, f"{pasteable(example.proto, feed)}\nthe table gives {ours}"
                outcomes[oracle] += 1
    assert outcomes["reference"] >= max(outcomes["runtime"] / 2, 1), outcomes


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("count", [3, pytest.param(25, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", sorted(TABLE))
def test_an_entry_agrees_with_the_reference(name, count):
    check_entry(name, count)
