"""TensorFlow GraphDefs in and out, losing nothing.

A Placeholder is an input of the graph and a Const a constant, unless the Const waits for other
nodes. Everything else is a node in the domain "tf". A tensor is called `node` or `node:port`.
"""

from graphq.formats.graphdef.interface import feed_at, find_tensor, keep_outputs
from graphq.formats.graphdef.reader import from_proto, new_model
from graphq.formats.graphdef.storage import is_graphdef, parse, to_bytes, write
from graphq.formats.graphdef.writer import to_proto

__all__ = [
    "feed_at",
    "find_tensor",
    "from_proto",
    "is_graphdef",
    "keep_outputs",
    "new_model",
    "parse",
    "to_bytes",
    "to_proto",
    "write",
]
