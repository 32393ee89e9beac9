"""What `graphq.quantize` gives back."""

from dataclasses import dataclass, field

from graphq.evaluate import Comparison
from graphq.ir import Model
from graphq.runtime.timing import Latency


@dataclass(frozen=True)
class Decision:
    scheme: str
    reason: str


@dataclass
class Report:
    """What was done to a model, and how far its outputs moved."""

    mode: str
    target: str | None = None
    layers: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Each layer or table that was quantized, with what was done to it."""
    float_layers: dict[str, str] = field(default_factory=dict)
    """Each one left in float, with the reason."""
    decisions: dict[str, Decision] = field(default_factory=dict)
    """How each layer of an ONNX model runs, and why."""
    latency: Latency | None = None
    """Beside the float model's, on one core of this machine. None if it was not timed."""
    comparison: Comparison | None = None
    """Against the float model. None if it was not checked."""
    check: str = ""
    """On which samples it was checked, or why it was not."""
    oldest_onnxruntime: str | None = None
    """The first release that runs the result well on a CPU, such as "1.25"."""
    oldest_onnxruntime_reason: str = ""
    """What in the result needs that release."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    recipe: str = ""
    """Every decision, as text. With the same model and samples it gives the same file."""

    @property
    def sqnr_db(self) -> float | None:
        """The SQNR of the worst output."""
        return None if self.comparison is None else self.comparison.sqnr_db


@dataclass(frozen=True)
class Result:
    model: Model
    report: Report
