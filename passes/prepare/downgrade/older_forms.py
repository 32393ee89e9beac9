"""Restating one node in an older version of its operator.

The two schemas settle most of it: an operand that was an attribute becomes one again, and a newer attribute
is dropped if it has its default. `changes.py` has what the schemas do not show.
"""

from collections.abc import Sequence
from typing import Any

from onnx.defs import OpSchema

from graphq.dialects.onnx import attribute_defaults, schema
from graphq.formats.onnx.inference import elements_of
from graphq.ir import Value
from graphq.passes.prepare.downgrade.changes import CHANGES, Draft, NoOlderForm as NoOlderForm
from graphq.rewrite import Builder

_FIRST_OPSET_WITH_NEGATIVE_AXES = 11
_FORMER_NAMES = {"constant_value": "value", "K": "k"}
_LISTS = (OpSchema.AttrType.INTS, OpSchema.AttrType.FLOATS)
_UNIT_BY_DEFAULT = ("dilations", "steps")

_NEWER_VALUES = {
    ("Pad", "mode", "wrap"): 19,
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): 19,
    **{
        (name, "reduction", value): version
        for name in ("ScatterElements", "ScatterND")
        for value, version in (("max", 18), ("min", 18), ("mean", 29))
    },
}


def restate(b: Builder, present: int) -> Sequence[Value] | None:
    """The staged results of the builder's root in the builder's opset, or None if the node can stay."""
    node = b.root
    newer, older = schema(node.op, present), schema(node.op, b.opset)
    if newer is None or node.subgraphs:  # control flow only ever gained types
        return None
    draft = Draft(b, list(node.inputs), dict(node.attrs), attribute_defaults(node.op, present))
    for name, attr in node.attrs.items():
        if isinstance(attr, str) and b.opset < _NEWER_VALUES.get((node.op.name, name, attr), 0):
            raise NoOlderForm(f"that opset lacks its {name}={attr!r}")
    for version, undo in CHANGES.get(node.op.name, ()):
        if b.opset < version <= present and (result := undo(draft)):
            return [result]
    assert older is not None
    _operands_to_attributes(draft, newer, older)
    _drop_newer_attributes(draft, older)
    if b.opset < _FIRST_OPSET_WITH_NEGATIVE_AXES:
        _count_axes_from_start(draft)
    same_attributes = draft.attrs.keys() == node.attrs.keys() and all(
        draft.attrs[name] is attr for name, attr in node.attrs.items()
    )
    if same_attributes and tuple(draft.operands) == node.inputs:
        return None
    staged = b.node(node.op, *draft.operands, outputs=len(node.outputs), **draft.attrs)
    for new, old in zip(staged.outputs, node.outputs, strict=True):
        new.name = old.name and new.name
    return staged.outputs


def _operands_to_attributes(draft: Draft, newer: OpSchema, older: OpSchema) -> None:
    surplus = zip(draft.operands[older.max_input :], newer.inputs[older.max_input :], strict=False)
    del draft.operands[older.max_input :]
    for value, formal in surplus:
        if value is None:
            continue
        name, items = _FORMER_NAMES.get(formal.name, formal.name), _contents(value)
        if name not in older.attributes:
            if items is None or not _changes_nothing(name, items):
                raise NoOlderForm(f"that opset lacks its operand {formal.name!r}")
        elif items is None:
            raise NoOlderForm(f"its {formal.name!r} must be a constant there, and is computed")
        elif items:
            draft.attrs[name] = items if older.attributes[name].type in _LISTS else items[0]


def _contents(value: Value) -> list[Any] | None:
    if value.const is not None:
        return list(value.numpy().ravel().tolist())
    elements = elements_of(value)
    return list(elements) if elements and all(isinstance(each, int) for each in elements) else None


def _changes_nothing(name: str, items: Sequence[Any]) -> bool:
    return set(items) <= {1} if name in _UNIT_BY_DEFAULT else name == "training_mode" and not any(items)


def _drop_newer_attributes(draft: Draft, older: OpSchema) -> None:
    for name in [name for name in draft.attrs if name not in older.attributes]:
        attr = draft.attrs.pop(name)
        is_idle = (name == "noop_with_empty_axes" and "axes" in draft.attrs) or name == "seed"
        if isinstance(attr, list):
            is_idle = _changes_nothing(name, attr)
        if not is_idle and attr != draft.defaults.get(name):
            raise NoOlderForm(f"that opset lacks its attribute {name}={attr!r}")


def _count_axes_from_start(draft: Draft) -> None:
    node = draft.node
    for name in draft.attrs.keys() & {"axis", "axes"} if not node.is_op("OneHot") else ():
        attr = draft.attrs[name]
        axes = attr if isinstance(attr, list) else [attr]
        if min(axes, default=0) < 0:
            rank = draft.rank() + (len(axes) if node.is_op("Unsqueeze") else 0)
            moved = [axis + rank if axis < 0 else axis for axis in axes]
            draft.attrs[name] = moved if isinstance(attr, list) else moved[0]
