"""The front door. Each function takes whatever `load` takes, and never changes the caller's model."""

from graphq.debug.interface import FloatInterface
from graphq.formats import ModelSource, load, save
from graphq.formats.samples import SampleSource
from graphq.ir import Model
from graphq.pipeline import PassManager
from graphq.progress import progress
from graphq.quantizer.activations import calibrate_activations
from graphq.quantizer.job import quantize
from graphq.runtime import open_session
from graphq.runtime.blame import blaming_invalid_model
from graphq.runtime.comparison import Comparison, compare_outputs, open_reference
from graphq.runtime.samples import read_samples
from graphq.runtime.tf import fed_by

__all__ = ["calibrate_activations", "compare", "load", "optimize", "quantize", "save"]


def optimize(model: ModelSource) -> Model:
    """A simpler model that gives the same outputs, up to float rounding."""
    with blaming_invalid_model(model):
        return PassManager(["optimize"]).run(model)


def compare(float_model: ModelSource, other: ModelSource, data: SampleSource) -> Comparison:
    """The error of each of the other model's outputs, over all the samples.

    Inputs and outputs that hold codes are converted from and to floats.
    """
    reference, candidate = load(float_model), load(other)
    if reference.format == candidate.format == "graphdef":
        reference, candidate = fed_by(reference, data), fed_by(candidate, data)
    samples = read_samples(data, reference)
    wanted, got = open_reference(reference), open_session(candidate)
    interface = FloatInterface(candidate, reference)
    pairs = (
        (wanted.run(feed), interface.decode(got.run(interface.encode(feed))))
        for feed in progress(samples, "Comparing")
    )
    return compare_outputs(reference, pairs)
