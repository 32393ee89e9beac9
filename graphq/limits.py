"""How large a model may be. A small file can declare a vast one, so readers check before they build."""

import math
from collections.abc import Sequence

from graphq.errors import InputError

MOST_NODES = 1_000_000
DEEPEST_NESTING = 30
HIGHEST_RANK = 64
LARGEST_TENSOR_BYTES = 16 << 30


def check_node_count(count: int) -> None:
    if count > MOST_NODES:
        raise InputError(f"the model has more than {MOST_NODES:,} nodes, which is graphq's limit")


def check_nesting(depth: int) -> None:
    """The main graph has depth 0."""
    if depth > DEEPEST_NESTING:
        raise InputError(f"graphs are nested more than {DEEPEST_NESTING} deep, which is graphq's limit")


def check_tensor_size(name: str, shape: Sequence[int], itemsize: int) -> None:
    if not shape:
        return
    if len(shape) > HIGHEST_RANK:
        raise InputError(f"tensor {name!r} has more than {HIGHEST_RANK} axes, which is graphq's limit")
    if min(shape) < 0:
        raise InputError(f"tensor {name!r} has a negative size in its shape {list(shape)}")
    # NumPy cannot hold an empty array whose other axes are vast, either.
    if math.prod(filter(None, shape)) * itemsize > LARGEST_TENSOR_BYTES:
        limit = f"graphq's limit of {LARGEST_TENSOR_BYTES >> 30} GiB"
        raise InputError(f"tensor {name!r} declares the shape {list(shape)}, which is larger than {limit}")
