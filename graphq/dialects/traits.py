"""The questions that every dialect answers about its operators."""

from collections.abc import Mapping
from enum import Flag, auto
from typing import Any, Protocol

from graphq.ir import Node, Op


class Trait(Flag):
    NONE = 0
    COMMUTATIVE = auto()
    ELEMENTWISE = auto()
    """Each element of the result depends only on the same element of the broadcast operands."""
    MOVES_DATA = auto()
    """Each element of the result is a copy of some element of the first operand."""
    STATEFUL = auto()
    """Random, or reads something beside its operands: never folded or merged."""
    HAS_EFFECT = auto()
    """Stays even when nothing reads its results."""
    NO_QUANTIZED_KERNEL = auto()
    """ONNX Runtime fuses the node with the quantizers around it into a kernel that fails or is wrong."""
    CHANNELS_FIRST_ONLY = auto()
    """ONNX Runtime puts channels last among integer convolutions, where the node fails or is wrong."""


class Dialect(Protocol):
    def is_pure(self, node: Node) -> bool: ...

    def attribute_defaults(self, op: Op, version: int) -> Mapping[str, Any]: ...

    def operands_sharing_type(self, op: Op, version: int, index: int, count: int) -> tuple[int, ...]: ...


TRAITS: dict[Op, Trait] = {}
"""The traits of every operator, whether built in or declared."""


def add_traits(domain: str, members: Mapping[Trait, str]) -> None:
    """Enter lists of operator names, by trait."""
    for trait, names in members.items():
        for name in names.split():
            op = Op(domain, name)
            TRAITS[op] = TRAITS.get(op, Trait.NONE) | trait
