from dataclasses import dataclass
from importlib.metadata import EntryPoint
from typing import Literal

import pytest

from graphq import GraphqError, Pass
from graphq.pipeline import Repeat, create, parse_pipeline, register, registered, registry
from graphq.rewrite import EXACT, Rewrite, op, rule, v


@dataclass
class TrimEdges(Pass):
    """Trims.

    At length.
    """

    depth: int = 1
    share: float | None = None
    deep: bool = False
    side: Literal["left", "far-right"] = "left"
    sparing: tuple[str, ...] = ()

    def apply(self, model):
        return False


@pytest.fixture(autouse=True)
def trim_edges(own_registry):
    register(TrimEdges)


def test_a_class_registers_under_its_name_with_its_fields_as_options():
    entry = registered()["trim-edges"]
    assert entry.summary == "Trims."
    assert [str(option) for option in entry.options.values()][:2] == ["depth=1", "share=None"]


def test_a_pipeline_is_read_from_text():
    first, second = parse_pipeline(
        "trim-edges, repeat(trim-edges(depth=-2, share=1e-3, deep=true, side=far-right,"
        " sparing=[a, 'b-c, d']))"
    )
    assert first == TrimEdges() and isinstance(second, Repeat)
    assert second.passes == (TrimEdges(-2, 1e-3, True, "far-right", ["a", "b-c, d"]),)


def test_a_bare_word_is_a_string_in_a_mapping_too():
    [step] = parse_pipeline("set-shapes(dims={batch: 1}, shapes={'x.1': [n, none]})")
    assert (step.dims, step.shapes) == ({"batch": 1}, {"x.1": ["n", None]})


def test_one_item_is_a_list_of_one():
    assert create("trim-edges", sparing="conv").sparing == ["conv"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trim-edge", "no pass is called 'trim-edge'; did you mean 'trim-edges'"),
        ("trim-edges(dept=1)", "no option 'dept'; did you mean 'depth'"),
        ("trim-edges(depth=many)", "depth of trim-edges must be an integer, not 'many'"),
        ("trim-edges(depth=true)", "must be an integer, not True"),
        ("trim-edges(deep=no)", "must be true or false"),
        ("trim-edges(share=half)", "must be a number or none"),
        ("trim-edges(side=up)", "must be 'left' or 'far-right'"),
        ("trim-edges(sparing=[1])", "a list in which each item is text"),
        ("trim-edges(3)", "cannot read the passes"),
        ("trim-edges(side=a/b)", "with paths in quotes"),
        ("trim-edges trim-edges", "separated by commas"),
    ],
)
def test_bad_text_gets_one_clear_message(text, message):
    with pytest.raises(GraphqError, match=message):
        parse_pipeline(text)


def test_a_required_option_is_asked_for():
    @register
    def trim_to(depth: int):
        return TrimEdges(depth)

    assert create("trim-to", depth=3).name == "trim-to"
    with pytest.raises(GraphqError, match=r"as in trim-to\(depth=\.\.\.\)"):
        create("trim-to")


def test_a_name_is_taken_once():
    with pytest.raises(GraphqError, match="two passes are registered as 'trim-edges'"):
        register(type("TrimEdges", (TrimEdges,), {}))


bare_rule = rule(op.Identity(v.x), keeps=EXACT)(lambda b, x: x)
ready_made = Rewrite(bare_rule)


def test_a_broken_plug_in_fails_alone(monkeypatch):
    targets = {
        "good": f"{__name__}:ready_made",
        "absent": "no_such_module:x",
        "bare": f"{__name__}:bare_rule",
    }
    entries = [EntryPoint(name, target, "graphq.passes") for name, target in targets.items()]
    monkeypatch.setattr(registry, "entry_points", lambda group: entries)
    with pytest.warns(UserWarning, match="failed to load"):
        registry._discover.__wrapped__()
    assert create("good") is ready_made
    with pytest.raises(GraphqError, match="No module named 'no_such_module'"):
        create("absent")
    with pytest.raises(GraphqError, match="put a rule in Rewrite"):
        create("bare")
