"""Which outputs a streaming model takes back as inputs on its next run."""

from collections import Counter
from collections.abc import Mapping

from graphq.dialects.ancestry import ancestors, is_layout
from graphq.errors import InputError, suggest
from graphq.ir import Model, Node, Value
from graphq.ir.types import is_float

_RECURRENT_OPS = ("GRU", "LSTM", "RNN")
_FIRST_STATE_OPERAND = 5


def likely_feedback(model: Model) -> dict[str, str]:
    """For each output that may be a state, an input that could take it."""
    feedback: dict[str, str] = {}
    for name, takers in _takers(model).items():
        if taker := next((x.name for x in takers if x.name not in feedback.values()), None):
            feedback[name] = taker
    return feedback


def certain_feedback(model: Model) -> dict[str, str]:
    """The pairs, if there is just one way to make them, and each state joins the signal to another output."""
    takers, pairs = _takers(model), dict[str, Value]()
    while True:
        left = {name: set(each) - {*pairs.values()} for name, each in takers.items() if name not in pairs}
        sole = {name: each.pop() for name, each in left.items() if len(each) == 1}
        claims = Counter(sole.values())
        if not (settled := {name: x for name, x in sole.items() if claims[x] == 1}):
            break
        pairs |= settled
    if not pairs or {x for each in takers.values() for x in each} != {*pairs.values()}:
        return {}
    outputs, signals = model.graph.outputs_by_name(), {*model.graph.inputs} - {*pairs.values()}
    read = ancestors(x for name, x in outputs.items() if name not in pairs)
    if all(x in read and not signals.isdisjoint(ancestors([outputs[name]])) for name, x in pairs.items()):
        return {name: pairs[name].name for name in outputs if name in pairs}
    return {}


def check_feedback(model: Model, feedback: Mapping[str, str]) -> None:
    """Refuse pairs that the user gave, unless the model can take them."""
    outputs, inputs = model.graph.outputs_by_name(), {x.name: x for x in model.graph.inputs}
    for name, taker in feedback.items():
        for kind, given, known in (("output", name, outputs), ("input", taker, inputs)):
            if given not in known:
                raise InputError(f"--state OUT=IN: the model has no {kind} {given!r}{suggest(given, known)}")
        state, value = outputs[name], inputs[taker]
        if None not in (state.dtype, state.shape, value.shape) and not _same_type(state, value):
            raise InputError(f"--state: {name!r} is {state.type}, and {taker!r} takes {value.type}")
    if feedback and not inputs.keys() - feedback.values():
        raise InputError("--state leaves no input for the samples")


def _takers(model: Model) -> dict[str, list[Value]]:
    """A state has its input's type and depends on it. The first input and output are taken for the signal."""
    floats, takers = [x for x in model.graph.inputs[1:] if is_float(x.dtype)], {}
    for name, value in list(model.graph.outputs_by_name().items())[1:]:
        if (alike := [x for x in floats if _same_type(x, value)]) and not extends_an_input(value):
            sources = initial_states(value) or ancestors([value])
            takers[name] = [x for x in alike if x in sources]
    return takers


def _same_type(a: Value, b: Value) -> bool:
    if a.dtype != b.dtype or a.shape is None or b.shape is None or a.rank != b.rank:
        return False
    return all(
        x == y for x, y in zip(a.shape, b.shape, strict=True) if isinstance(x, int) and isinstance(y, int)
    )


def initial_states(value: Value) -> set[Value]:
    """What a recurrent operator starts from, if this is its last state."""
    starts = []
    for found in ancestors([value], is_layout):
        node = found.made_by(*_RECURRENT_OPS)
        if node is not None and (index := node.outputs.index(found)):
            starts.append(node.optional_input(_FIRST_STATE_OPERAND + index - 1))
    return ancestors(filter(None, starts), is_layout)


def extends_an_input(value: Value) -> bool:
    """Whether this is a graph input with more entries along an open axis."""
    node = value.producer
    while node is not None and node.is_op("Cast", "Identity"):
        node = node.input(0).producer
    return node is not None and any(_grows(node, x) for x in node.inputs if x is not None)


def _grows(node: Node, operand: Value) -> bool:
    if (
        operand.producer is not None
        or operand.const is not None
        or not operand.shape
        or len(operand.shape) < 3
    ):
        return False
    if node.is_op("Concat"):
        return not isinstance(operand.shape[node.attrs["axis"]], int)
    return node.op.name.endswith("Attention") and len(operand.shape) > 3
