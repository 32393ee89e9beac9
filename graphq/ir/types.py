"""What is known about a value before the model runs."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphq.errors import one_line

Dim: TypeAlias = int | str | None
"""A size, a symbol (equal symbols are equal sizes), or unknown."""

Shape: TypeAlias = tuple[Dim, ...]


class Type(NamedTuple):
    """A tensor type. Whatever is unknown is None, as are both fields of a sequence or a map."""

    dtype: np.dtype[Any] | None = None
    shape: Shape | None = None
    elements: Shape | None = None
    """The symbolic contents of an integer scalar or vector that is computed from shapes."""

    def refined_by(self, other: "Type") -> "Type":
        """This type, with its gaps filled from another description of the same value."""
        shape = self.shape
        if shape is None:
            shape = other.shape
        elif other.shape is not None and len(other.shape) == len(shape):
            shape = tuple(b if a is None else a for a, b in zip(shape, other.shape, strict=True))
        dtype = other.dtype if self.dtype is None else self.dtype
        return Type(dtype, shape, other.elements if self.elements is None else self.elements)

    def conflicts_with(self, other: "Type") -> bool:
        """Whether the two differ in an element type, a rank or a fixed size that both know."""
        if self.dtype is not None and other.dtype is not None and self.dtype != other.dtype:
            return True
        if self.shape is None or other.shape is None:
            return False
        pairs = zip(self.shape, other.shape, strict=False)
        differ = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
        return differ or len(self.shape) != len(other.shape)

    def __str__(self) -> str:
        name = "?" if self.dtype is None else "string" if self.dtype.hasobject else self.dtype.name
        if self.shape is None:
            return name
        return f"{name}[{','.join('?' if dim is None else one_line(dim) for dim in self.shape)}]"


UNKNOWN = Type()


def is_float(dtype: np.dtype[Any] | None) -> bool:
    """Unlike `dtype.kind`, this counts bfloat16 and the 8-bit floats."""
    return dtype is not None and "float" in dtype.name
