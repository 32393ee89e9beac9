"""Samples may be of inner tensors, which gets round an operator that graphq cannot run."""

from graphq.formats.graphdef import feed_at, find_tensor
from graphq.formats.samples import Samples, SampleSource, sample_names
from graphq.ir import Model, Value
from graphq.runtime.tf.session import NumpySession


def fed_tensors(model: Model, data: SampleSource) -> list[Value]:
    """The computed tensors that the samples name. An output among them is a label, not something to feed."""
    values = model.values()
    named = (
        find_tensor(values, name) for name in (data[0] if isinstance(data, Samples) else sample_names(data))
    )
    return [value for value in named if value is not None and value.producer and not value.is_output]


def starting_at(model: Model, data: SampleSource) -> Model:
    """A copy whose inputs include the tensors that the samples name."""
    fed = model.copy()
    feed_at(fed, [value.name for value in fed_tensors(model, data)])
    return fed


def fed_by(model: Model, data: SampleSource) -> Model:
    """A copy that takes the tensors in `data` as inputs.

    Raises `CannotRun` if it needs an unknown operator.
    """
    fed = starting_at(model, data)
    NumpySession(fed)
    return fed
