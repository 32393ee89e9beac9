"""What the passes that shrink weights have in common."""

from abc import abstractmethod
from dataclasses import dataclass

from graphq.ir import Model
from graphq.numerics import LOSSY
from graphq.pipeline import Pass


@dataclass(frozen=True)
class StoredWeight:
    """What became of a weight."""

    name: str
    layers: tuple[str, ...]
    storage: str
    changed: bool
    reason: str = ""
    """Why it is not stored as the mode would have it."""


class Shrink(Pass):
    """A pass that can say what it did to each weight."""

    keeps = LOSSY

    def apply(self, model: Model) -> bool:
        if model.format != "onnx":
            return False
        before = model.graph.all_nodes(), dict(model.opsets)
        self.shrink(model)
        return (model.graph.all_nodes(), model.opsets) != before

    @abstractmethod
    def shrink(self, model: Model) -> list[StoredWeight]:
        """Edit an ONNX model in place."""
