"""Cutting, joining and building models. Each function takes whatever `load` takes, and gives a new model."""

from graphq.surgery.building import ModelBuilder
from graphq.surgery.edits import cut, partition, rename, set_opset, set_shapes
from graphq.surgery.joining import join
from graphq.surgery.splitting import Part, split

__all__ = ["ModelBuilder", "Part", "cut", "join", "partition", "rename", "set_opset", "set_shapes", "split"]
