"""What a scheme is, and the candidates that it puts before the solver."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from graphq.calibrate.observations import Observations
from graphq.evaluate.disturbance import Disturbance
from graphq.formats.samples.arrays import Spool
from graphq.formats.samples.language import Language
from graphq.ir import Model, Value
from graphq.layers import Layer, Lookup
from graphq.numerics import QParams
from graphq.plugins import import_plugins
from graphq.protos.recipe_pb2 import Override
from graphq.recipe import Settings
from graphq.runtime import Feed

if TYPE_CHECKING:
    from graphq.schemes.survey import Survey


class Reason(StrEnum):
    """Why a layer has its scheme. A plug-in may give any other words."""

    MODE = "the mode asks for it"
    RECIPE = "the recipe asks for it"
    FASTEST = "it is the fastest"
    NO_FASTER = "integers would be no faster"
    ACCURACY = "it buys the most accuracy for its cost"
    FLOOR = "it fell back to meet the accuracy floor"
    TABLE = "a table is only looked up"
    EXCLUDED = "the recipe excludes it"
    SHARED = "an excluded layer reads its weight"
    OVERRIDABLE = "its weight is also an input, which callers may replace; export it as a plain initializer"
    NO_WEIGHT = "it has no stored weight"
    UNKNOWN = "it reads a large constant that is no layer's weight"
    OUTPUT = "its weight is an output"
    NOT_FINITE = "its weight holds NaN or infinity"
    MASK = "it reads an attention mask"
    SMALL = "it is too small to gain"
    RAW = "its weights suggest raw features of very different sizes; give --data to quantize it"
    LOGARITHM = "a logarithm magnifies the error of its small results; give --data to quantize it"
    UNSAFE = "it would lose too much accuracy, and there are no samples to check that on"
    NO_KERNEL = "the target has no integer kernel for it"
    NO_RANGE = "integers need a calibrated range for its input; give --data"
    FEW_ROWS = "the samples give it too few different rows to fix a range"
    GROWING = "its range grows with a dynamic axis"
    COARSE = "its input is too wide for its result, as with raw features; normalize them"
    SUBGRAPH = "it is in a loop, a branch or another signature, where graphq cannot measure ranges"
    SIGNATURE = "it belongs to another signature, which the samples do not check"
    NO_BLOCKS = "the target has no 4-bit kernel for it"


@dataclass(frozen=True, eq=False)
class Group:
    """Layers that get one scheme, because they share an input or a weight."""

    layers: tuple[Layer, ...]

    @cached_property
    def weights(self) -> dict[Value, Layer]:
        """Each stored weight, with the reader that decides its layout: a lookup only if there is no other."""
        readers: dict[Value, Layer] = {}
        for layer in sorted(self.layers, key=lambda x: isinstance(x, Lookup)):
            for view in layer.weights:
                readers.setdefault(view.stored, layer)
        return readers

    @property
    def size(self) -> int:
        """The number of elements in its weights."""
        return sum(value.const.size for value in self.weights if value.const)

    @property
    def by_input(self) -> list[list[Layer]]:
        """The layers that compute with an input, by that input."""
        found: dict[object, list[Layer]] = {}
        for layer in (x for x in self.layers if not isinstance(x, Lookup)):
            found.setdefault((layer.input, layer.node.graph, type(layer)), []).append(layer)
        return list(found.values())


@dataclass(frozen=True, eq=False)
class Probe:
    """Noise to add to the float model, to see how much of a group's local error reaches the outputs."""

    disturbances: Sequence[Disturbance]
    local_error: float


@dataclass(frozen=True, eq=False)
class Candidate:
    """One way to run a group."""

    scheme: Scheme
    group: Group
    local_error: float
    """The power of the error in the group's results, as a share of their own."""
    bits: float
    """For each element of the weights."""
    options: Any = None
    """Whatever the scheme needs to remember."""
    timed_as: str = "float"
    """The scheme whose kernel it runs, which is timed on each layer alone."""
    extra_operators: Sequence[float] = ()
    """For each operator beside those kernels, the elements that it goes over in one run."""
    in_region: bool = False
    """Whether it reads 8-bit values as they come from a convolution before, and may hand them on."""
    probe: Probe | None = None
    """If the scheme has a better one than white noise."""


@dataclass(frozen=True)
class Context:
    """What every scheme may consult."""

    settings: Settings
    observations: Observations = field(default_factory=Observations)
    samples: Sequence[Feed] = ()
    spool: Spool = field(default_factory=Spool)
    """For quantized weights, so that memory does not grow with the model."""
    decoder: Language | None = None
    """If the model has a cache and the samples are prompts, so that it will mostly run on single tokens."""


class Scheme(ABC):
    """A way to run a layer. The planner calls `propose` for every group, and the rest for those chosen."""

    name: ClassVar[str]
    format: ClassVar[str] = "onnx"
    """The format of the models whose operators it emits."""
    for_npu: ClassVar[bool] = False
    """Whether it is for targets that quantize every operator. The modes give those no other scheme."""
    steps: ClassVar[Mapping[str, int]] = {}
    """The modes that may choose it, each with how many steps of fallback away it lies; float lies 3 away."""
    needs_ranges: ClassVar[bool] = False
    needs_rows: ClassVar[bool] = False
    """What calibration should record for it, if there are samples."""
    computes_in_integers: ClassVar[bool] = False

    @abstractmethod
    def propose(self, survey: Survey) -> Iterable[Candidate | str]:
        """Candidates for the surveyed group, or else a reason why there are none."""

    def fit(self, candidate: Candidate, context: Context, tensors: Mapping[str, QParams]) -> Any:
        """Do the costly arithmetic, such as rounding weights. `tensors` are those of the integer regions."""
        return None

    @abstractmethod
    def emit(self, group: Group, fitted: Any, context: Context) -> None:
        """Edit the graph. `group` holds the same layers as the candidate's, in a copy of the model."""

    def finish(self, model: Model, chosen: Sequence[Candidate], context: Context) -> None:  # noqa: B027
        """Edit the whole model, after every group has been emitted."""

    def opset(self, model: Model, settings: Settings) -> int:
        """The least that its operators need. 13 brought a scale for each channel."""
        return 13

    def pin(self, candidate: Candidate, fitted: Any, layer: Layer, override: Override) -> None:  # noqa: B027
        """Set the recipe's fields that make `propose` give only this candidate."""

    def describe(self, candidate: Candidate, fitted: Any, layer: Layer) -> Iterable[str]:
        """What was done to the layer, for the report."""
        return [self.name]


_Kind = TypeVar("_Kind", bound=type[Scheme])
_schemes: dict[tuple[str, str], Scheme] = {}


def register_scheme(kind: _Kind) -> _Kind:
    """Decorate a subclass of `Scheme`, so that the modes in its `steps`, and any recipe, can choose it."""
    _schemes[kind.format, kind.name] = kind()
    return kind


def schemes(model_format: str = "onnx") -> dict[str, Scheme]:
    """The built-in ones and those of plug-ins, by name."""
    import_plugins()
    return {name: scheme for (its, name), scheme in sorted(_schemes.items()) if its == model_format}


@register_scheme
class Float(Scheme):
    """Leaves the layer as it is: the last step of every fallback."""

    name = "float"
    steps = dict.fromkeys(("auto", "static", "dynamic", "weights", "weights4", "float16"), 3)

    def propose(self, survey: Survey) -> Iterable[Candidate]:
        yield Candidate(self, survey.group, local_error=0, bits=32)

    def emit(self, group: Group, fitted: None, context: Context) -> None:
        pass

    def opset(self, model: Model, settings: Settings) -> int:
        return 1
