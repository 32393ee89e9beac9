"""Edits of a model's interface. `graphq.surgery` has them as functions."""

from graphq.passes.edit.cutting import Cut
from graphq.passes.edit.renaming import Rename
from graphq.passes.edit.resizing import SetShapes

__all__ = ["Cut", "Rename", "SetShapes"]
