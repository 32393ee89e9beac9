"""After training: reading the ranges that a model has learned, and making constants of its variables."""

import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from posixpath import dirname

import numpy as np
from numpy.typing import ArrayLike

from graphq.dialects import attribute
from graphq.dialects.tf import DOMAIN
from graphq.errors import InputError
from graphq.files import PathLike, naming
from graphq.formats import ModelSource, load
from graphq.formats.graphdef import keep_outputs
from graphq.ir import Array, Graph, Model, Node, Value
from graphq.numerics import LOSSY
from graphq.passes.training.layers import CORRECTION, USE_MOVING, VARIABLES, is_named
from graphq.passes.training.onnx import covered_range
from graphq.passes.training.quantizers import FAKE_QUANT, is_delay, is_one_of
from graphq.pipeline import Pass, register

Values = Mapping[str, ArrayLike] | PathLike
"""Each variable's contents by its name, or an .npz file of them."""

_GIVE_THE_VARIABLE = "Assign", "AssignAdd", "AssignSub", "ReadVariableOp"


@dataclass(frozen=True)
class LearnedRange:
    """One fake quantizer. A FakeQuant node's `low` and `high` are before nudging. NaN is not known."""

    scope: str
    tensor: str
    low: float
    high: float
    bits: int

    def __str__(self) -> str:
        return f"{self.scope}: {self.tensor} in [{self.low:.6g}, {self.high:.6g}], {self.bits} bits"


def learned_ranges(source: ModelSource, values: Values | None = None) -> list[LearnedRange]:
    """The range of each FakeQuant node or Q/DQ pair; over all channels, if it has one for each.

    A range that is held in variables has their `values`, or without those their initial ones. A pair
    that takes each batch's own range has none, and is left out.
    """
    model, given = load(source), _read(values)

    def bound(value: Value) -> Array:
        while value.producer is not None and is_one_of(value.producer, "Identity", *_GIVE_THE_VARIABLE):
            value = value.producer.input(0)
        if value.producer is not None and is_one_of(value.producer, *VARIABLES):
            if given is not None:
                return _contents(value.producer, given)
            value = _initial(value.producer) or value
        return np.asarray(np.nan) if value.const is None else value.numpy()

    ranges = []
    for node in model.graph.all_nodes():
        scope = dirname(node.label) or node.label
        if is_one_of(node, "QuantizeLinear") and (covered := covered_range(node)):
            ranges.append(LearnedRange(scope, *covered))
        elif is_one_of(node, *FAKE_QUANT):
            bounds = [*map(bound, node.dependencies[1:])] or [attribute(node, "min"), attribute(node, "max")]
            low, high = float(np.min(bounds[0])), float(np.max(bounds[1]))
            ranges.append(LearnedRange(scope, node.input(0).name, low, high, attribute(node, "num_bits")))
    return ranges


@register
@dataclass
class FreezeVariables(Pass):
    """Make constants of a GraphDef's variables, and remove what initializes, updates or saves them.

    `values` is an .npz file or a mapping, by variable name; without it, the initial values are used.
    Ranges stop moving and delays end, so a training graph can be exported as it is. `outputs` names
    the nodes to keep; by default, the outputs that depend on an input.
    """

    keeps = LOSSY

    values: Values | None = None
    outputs: Iterable[str] | str | None = None

    def apply(self, model: Model) -> bool:
        graph = model.graph
        if not any(node.is_op(*VARIABLES, domain=DOMAIN) for node in graph.nodes):
            return False
        given, frozen = _read(self.values), model.copy()
        _cut_off_training(frozen.graph)
        keep_outputs(frozen, self.outputs or _computed_outputs(graph))
        originals = {node.name: node for node in graph.nodes}
        for node in frozen.graph.nodes:
            if is_one_of(node, *VARIABLES):
                _store(node, _contents(originals[node.name], given))
        model.graph = frozen.graph
        return True


def _cut_off_training(graph: Graph) -> None:
    """Read the variables as they stand, the quantized side of each delay, and the moving statistics."""
    for node in graph.nodes:
        if is_delay(node) or (is_one_of(node, "Select") and is_named(node.input(0).producer, USE_MOVING)):
            graph.replace(node.output, node.input(1))
        elif is_one_of(node, *_GIVE_THE_VARIABLE) or (is_one_of(node, "Mul") and is_named(node, CORRECTION)):
            graph.replace(node.output, node.input(0))
        waited_for = [x for x in node.controls if not x.op.name.startswith(("Assign", "ReadVariableOp"))]
        if len(waited_for) < len(node.controls):
            graph.set_inputs(node, node.inputs, waited_for)


def _computed_outputs(graph: Graph) -> list[str]:
    """A graph with variables has many unread tensors beside its results: reads, checks and savers."""
    varying = set(graph.inputs)
    for node in graph.nodes:
        varying.update(node.outputs if varying.intersection(node.inputs) else ())
    ports = list(zip(graph.ports, graph.outputs, strict=True))
    numeric = [(port, x) for port, x in ports if x.dtype is None or not x.dtype.hasobject]
    return [port.name for port, x in numeric if x in varying or not graph.inputs]


def _store(variable: Node, contents: Array) -> None:
    graph, name = variable.graph, variable.output.name
    constant = graph.constant(contents)
    graph.replace(variable.output, constant)
    graph.remove(variable)
    constant.relabel(name)


def _initial(variable: Node) -> Value | None:
    assigns = (x for x in variable.output.users if is_one_of(x, "Assign", "AssignVariableOp"))
    return next((x.input(1) for x in assigns if x.input(1).const is not None), None)


def _contents(variable: Node, given: Mapping[str, ArrayLike] | None) -> Array:
    name, shape = variable.name, variable.attrs.get("shape")
    if given is None:
        if (initial := _initial(variable)) is None:
            raise InputError(f"the variable {name!r} has no constant initial value; pass the trained values")
        return initial.numpy()
    key = next((key for key in (name, f"{name}:0", variable.attrs.get("shared_name")) if key in given), None)
    if key is None:
        raise InputError(f"no value is given for the variable {name!r}")
    contents = np.array(given[key], variable.attrs["dtype"])
    if shape and None not in shape and contents.shape != tuple(shape):
        raise InputError(f"the variable {name!r} has the shape {list(shape)}, not {list(contents.shape)}")
    return contents


def _read(values: Values | None) -> Mapping[str, ArrayLike] | None:
    if values is None or isinstance(values, Mapping):
        return values
    with naming(values), Path(values).open("rb") as file:
        try:
            return dict(np.lib.npyio.NpzFile(file))
        except (ValueError, zipfile.BadZipFile) as error:
            raise InputError("not an .npz file of arrays, or a truncated one") from error
