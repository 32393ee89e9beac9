"""Samples as people save them, fitted to a model's inputs."""

from graphq.formats.samples.feeds import Samples, SampleSource, read_samples

__all__ = ["SampleSource", "Samples", "read_samples"]
