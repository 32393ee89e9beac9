"""What each back end supports, and how a quantized graph is lowered for it."""

from graphq.targets import litert  # noqa: F401  # it registers itself
from graphq.targets.target import CONTRIB as CONTRIB, Target, load_target as load_target, register_target

__all__ = ["Target", "register_target"]
