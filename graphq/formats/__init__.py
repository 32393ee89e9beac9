"""Files in and out."""

from graphq.formats.models import ModelSource, load, save, to_bytes

__all__ = ["ModelSource", "load", "save", "to_bytes"]
