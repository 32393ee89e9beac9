"""The passes that edit a model, as functions."""

from collections.abc import Iterable, Mapping, Sequence

from graphq.errors import InputError
from graphq.formats import ModelSource, load
from graphq.ir import Dim, Model
from graphq.passes.edit import Cut, Rename, SetShapes
from graphq.passes.partition import Partition
from graphq.passes.partition.regions import Takes
from graphq.passes.prepare import DowngradeOpset, UpgradeOpset
from graphq.pipeline import PassManager
from graphq.rewrite.spelling import operator_names


def cut(
    model: ModelSource,
    inputs: Iterable[str] = (),
    outputs: Iterable[str] = (),
    *,
    add_outputs: Iterable[str] = (),
) -> Model:
    """The part of the model between these values. A former input stays if the outputs still need it."""
    return PassManager([Cut(_listed(inputs), _listed(outputs), _listed(add_outputs))]).run(model)


def set_shapes(
    model: ModelSource,
    shapes: Mapping[str, Sequence[Dim]] | None = None,
    *,
    dims: Mapping[str, int | str] | None = None,
) -> Model:
    """The model with other shapes for some inputs, or with sizes or other names for some symbols."""
    return PassManager([SetShapes(dims or {}, shapes or {})]).run(model)


def rename(model: ModelSource, names: Mapping[str, str]) -> Model:
    """The model with new names for some inputs, outputs, inner values or nodes."""
    return PassManager([Rename(names)]).run(model)


def set_opset(model: ModelSource, version: int) -> Model:
    """The model in a higher or a lower version of the standard operators."""
    model = load(model)
    if model.format != "onnx":
        raise InputError("a GraphDef has no opset")
    lowers = isinstance(version, int) and version < model.opsets.get("", 0)
    PassManager([DowngradeOpset(version) if lowers else UpgradeOpset(version)]).apply(model)
    return model


def partition(model: ModelSource, takes: Takes, *, domain: str = "backend", min_nodes: int = 1) -> Model:
    """The model with each region of nodes that a back end takes as a local function of `domain`."""
    step = Partition(takes if callable(takes) else operator_names(takes), domain, min_nodes)
    return PassManager([step]).run(model)


def _listed(names: Iterable[str]) -> list[str]:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    for name in listed:
        if not isinstance(name, str):
            raise InputError(f"expected a name, not {name!r}; a value's is its `.name`")
    return listed
