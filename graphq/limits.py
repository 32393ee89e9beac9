"""How large a model may be. A small file can declare a vast one, so readers check before they build."""

import math
from collections.abc import Sequence

from graphq.errors import InputError

MAX_NODES = 1_000_000
MAX_NESTING = 30
MAX_RANK = 64
MAX_TENSOR_BYTES = 16 << 30


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise InputError(f"the model has more than {MAX_NODES:,} nodes, which is graphq's limit")


def check_nesting(depth: int) -> None:
    """The main graph has depth 0."""
    if depth > MAX_NESTING:
        raise InputError(f"graphs are nested more than {MAX_NESTING} deep, which is graphq's limit")


def check_tensor_size(name: str, shape: Sequence[int], itemsize: int) -> None:
    if not shape:
        return
    if len(shape) > MAX_RANK:
        raise InputError(f"tensor {name!r} has more than {MAX_RANK} axes, which is graphq's limit")
    if min(shape) < 0:
        raise InputError(f"tensor {name!r} has a negative size in its shape {list(shape)}")
    # NumPy cannot hold an empty array whose other axes are vast, either.
    if math.prod(filter(None, shape)) * itemsize > MAX_TENSOR_BYTES:
        limit = f"graphq's limit of {MAX_TENSOR_BYTES >> 30} GiB"
        raise InputError(f"tensor {name!r} declares the shape {list(shape)}, which is larger than {limit}")
