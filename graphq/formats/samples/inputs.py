"""What a model wants for each input, and which of a sample's arrays is meant for it."""

import re
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphq.dialects.masks import is_additive_mask, is_mask
from graphq.errors import InputError
from graphq.formats.samples.roles import DERIVED, Role, find_roles
from graphq.formats.tflite import input_aliases
from graphq.ir import Model, Shape, Type, Value
from graphq.ir.types import is_float


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[Any] | None
    shape: Shape | None
    optional: bool
    is_additive_mask: bool
    """Whether it holds penalties, and not ones and zeros from which the model makes them."""
    role: Role | None = None
    alias: str | None = None
    """Its name in a .tflite file's signature, which is the one that the model's author gave it."""
    is_state: bool = field(default=False, compare=False)

    def name_in(self, keys: Container[str]) -> str:
        """The key that feeds this input: its own name, unless the keys have only its alias."""
        return self.alias if self.alias and self.alias in keys and self.name not in keys else self.name

    @property
    def is_derived(self) -> bool:
        """Whether graphq can make it from a language model's token ids, or by running the model."""
        return self.is_state or self.role in DERIVED

    def takes(self, shape: Sequence[int], *, any_rows: bool = False) -> bool:
        """Whether an array of this shape can be fed, or with `any_rows` would but for its first axis."""
        if self.shape is None:
            return True
        if len(shape) != len(self.shape):
            return False
        pairs = list(zip(self.shape, shape, strict=True))[any_rows:]
        return all(wanted == size for wanted, size in pairs if isinstance(wanted, int))

    def __str__(self) -> str:
        return str(Type(self.dtype, self.shape))


def inputs_of(model: Model, states: Container[str] = ()) -> list[Input]:
    roles, aliases = find_roles(model), input_aliases(model)
    return [
        Input(
            x.name,
            x.dtype,
            _shape(x),
            x.default is not None,
            is_float(x.dtype) and is_additive_mask(x) and not is_mask(x),
            roles.get(x.name),
            aliases.get(x.name),
            x.name in states,
        )
        for x in model.graph.inputs
    ]


def _shape(value: Value) -> Shape | None:
    """Exporters often leave the channels symbolic, but the first convolution knows their number."""
    shape = value.shape
    if shape is None or len(shape) < 3 or isinstance(shape[1], int):
        return shape
    for node in value.users:
        weight = node.optional_input(1) if node.is_op("Conv") and node.inputs[0] is value else None
        if weight is not None and weight.const is not None and weight.rank == len(shape):
            return (shape[0], weight.const.shape[1] * node.attrs.get("group", 1), *shape[2:])
    return shape


def match_keys(keys: Collection[Any], inputs: Sequence[Input]) -> dict[Input, Any]:
    """The key that holds each input. Other keys, such as labels, are left out."""
    by_name = {name: key for key in keys for name in (str(key).removesuffix(":0"), str(key))}
    found = {x: by_name[name] for x in inputs if (name := x.name_in(by_name)) in by_name}
    missing = [x for x in inputs if x not in found and not x.optional]
    # Any other key might be a misnamed mask.
    if all(key in found.values() or str(key) in ("label", "labels") for key in keys):
        missing = [x for x in missing if not x.is_derived]
    if missing:
        held = ", ".join(map(repr, keys)) or "nothing"
        raise InputError(
            f"{_names(missing)} missing; the sample holds {held}. Name each array after its input"
        )
    return found


def are_unnamed(keys: Collection[Any], inputs: Sequence[Input]) -> bool:
    """`numpy.savez` calls unnamed arrays arr_0, arr_1 and so on."""
    is_numbered = bool(keys) and all(re.fullmatch(r"arr_\d+", str(key)) for key in keys)
    return is_numbered and not any(x.name in keys for x in inputs)


def match_positions(items: Sequence[Any], inputs: Sequence[Input]) -> dict[Input, Any]:
    """Unnamed items feed the inputs in order. What follows them, such as labels, is left out."""
    required = [x for x in inputs if not x.optional] or inputs[:1]
    if missing := [x for x in required[len(items) :] if not x.is_derived]:
        raise InputError(f"{_names(missing)} missing; give each array the name of its input")
    return dict(zip(required, items, strict=False))


def main_input(inputs: Sequence[Input], sample: str, *, beside: str) -> Input:
    """The one input that such a sample feeds. The caller makes the input called `beside`."""
    others = [x for x in inputs if x.name != beside]
    required = [x for x in others if not x.optional] or others[:1]
    if len(required) != 1:
        listed = ", ".join(repr(x.name) for x in required) or "none"
        raise InputError(
            f"{sample} feeds one input, and the model needs {listed}; "
            "make its samples with --data FILE.py:FUNCTION"
        )
    return required[0]


def _names(inputs: Sequence[Input]) -> str:
    listed = ", ".join(repr(x.alias or x.name) for x in inputs)
    return f"the inputs {listed} are" if len(inputs) > 1 else f"the input {listed} is"
