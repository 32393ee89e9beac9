"""What each input of a language model is for. Exporters and clients agree on these names."""

import re
from enum import Enum, auto

from graphq.dialects import Trait, has_trait
from graphq.ir import Model, Value


class Role(Enum):
    IDS = auto()
    MASK = auto()
    POSITIONS = auto()
    ZEROS = auto()
    """Token types, and the number of logits to keep, for which 0 means all."""
    SWITCH = auto()
    """Tells a merged decoder whether there is a cache."""
    CACHE = auto()
    CROSS_CACHE = auto()
    """The keys and values of an encoder's output, which the first step computes."""
    ENCODED = auto()
    ENCODER_MASK = auto()


DERIVED = frozenset(Role) - {Role.IDS, Role.ENCODED}
"""These follow from the others."""

_NAMES = {
    Role.IDS: r"(decoder_)?input_ids",
    Role.MASK: r"(decoder_)?(attention|attn|input)_mask",
    Role.POSITIONS: r"(decoder_)?position_ids|cache_position",
    Role.ZEROS: r"token_type_ids|segment_ids|(num_)?logits_to_keep",
    Role.SWITCH: r"use_cache_branch",
    Role.CROSS_CACHE: r"past.*(encoder|cross).*",
    Role.CACHE: r"past.*",
    Role.ENCODED: r"encoder_(hidden_states|outputs)",
    Role.ENCODER_MASK: r"encoder_attention_mask",
}
_MIN_VOCABULARY = 32


def find_roles(model: Model) -> dict[str, Role]:
    """The role of each input, by name. Empty unless the model takes token ids, which it may call anything."""
    inputs = model.graph.inputs
    roles = {x.name: role for x in inputs if (role := _role(x))}
    if Role.IDS not in roles.values():
        others = [x for x in inputs if x.name not in roles and _is_integer(x) and x.rank == 2]
        tables = [x for x in others if (vocabulary_size(x) or 0) >= _MIN_VOCABULARY]
        if len(tables) != 1:
            return {}
        roles[tables[0].name] = Role.IDS
    return roles


def vocabulary_size(ids: Value) -> int | None:
    """The rows of the table in which the ids are looked up, also from inside an If."""
    reached = {ids}
    for node in ids.graph.all_nodes():
        if node.op.name in ("Gather", "GatherV2", "GatherBlockQuantized") and node.input(1) in reached:
            if (table := node.input(0).shape) and len(table) == 2 and isinstance(table[0], int):
                return table[0]
        elif (has_trait(node.op, Trait.MOVES_DATA) or node.is_op("Cast")) and node.inputs[0] in reached:
            reached.update(node.outputs)
    return None


def _role(value: Value) -> Role | None:
    role = next((role for role, names in _NAMES.items() if re.fullmatch(names, value.name)), None)
    if role in (Role.CACHE, Role.CROSS_CACHE):
        grows = (value.rank or 0) >= 3 and not all(isinstance(x, int) for x in (value.shape or ())[1:])
        return role if grows or role is Role.CROSS_CACHE else None
    if role is Role.MASK:
        return role if value.rank in (2, None) else None
    return None if role is Role.IDS and not _is_integer(value) else role


def _is_integer(value: Value) -> bool:
    return value.dtype is not None and value.dtype.kind in "iu"
