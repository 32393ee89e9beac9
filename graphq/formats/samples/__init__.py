"""Samples as people save them, fitted to a model's inputs. `runtime.samples.read_samples` is the way in."""

from graphq.formats.samples.cutting import Stack
from graphq.formats.samples.data import Data
from graphq.formats.samples.feeds import Samples, SampleSource, Step, fit_samples
from graphq.formats.samples.sources import sample_names

__all__ = ["Data", "SampleSource", "Samples", "Stack", "Step", "fit_samples", "sample_names"]
