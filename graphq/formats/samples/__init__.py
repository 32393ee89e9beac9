"""Samples as people save them, fitted to a model's inputs."""

from graphq.formats.samples.feeds import Samples, SampleSource, read_samples
from graphq.formats.samples.sources import sample_names

__all__ = ["SampleSource", "Samples", "read_samples", "sample_names"]
