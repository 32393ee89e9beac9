"""The front door. Each function takes whatever `load` takes, and never changes the caller's model."""

from collections.abc import Iterable

from graphq.debug.timing import SideBySide
from graphq.evaluate import Comparison, Floor
from graphq.evaluate.floor import output_names
from graphq.formats import ModelSource, load, save
from graphq.formats.samples import SampleSource
from graphq.ir import Model
from graphq.pipeline import PassManager
from graphq.quantizer.activations import calibrate_activations
from graphq.quantizer.job import quantize
from graphq.runtime.blame import blaming_invalid_model
from graphq.runtime.samples import read_samples
from graphq.runtime.tf import fed_by
from graphq.runtime.validity import check_validity

__all__ = ["calibrate_activations", "compare", "load", "optimize", "quantize", "save"]


def optimize(model: ModelSource) -> Model:
    """A simpler model that gives the same outputs, up to float rounding.

    It raises a `CheckError` rather than give a model that is less valid than this one.
    """
    with blaming_invalid_model(model):
        original = model if isinstance(model, Model) else load(model)
        result = PassManager(["optimize"]).run(original)
        check_validity(original, result)
    return result


def compare(
    float_model: ModelSource,
    other: ModelSource,
    data: SampleSource,
    *,
    min_sqnr: float | None = None,
    min_agreement: float | None = None,
    ignore_outputs: Iterable[str] | str = (),
) -> Comparison:
    """The error of each of the other model's outputs, over all the samples, judged as `quantize` judges it.

    Quantized inputs and outputs are converted from and to floats.
    """
    reference, candidate = load(float_model), load(other)
    if reference.format == candidate.format == "graphdef":
        reference, candidate = fed_by(reference, data), fed_by(candidate, data)
    floor = Floor(min_sqnr, min_agreement, output_names(ignore_outputs))
    return SideBySide(reference, candidate).compare(read_samples(data, reference), floor)
