"""Holding one model to another, and the models that a user brings to a check."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from graphq.dialects.masks import is_mask
from graphq.errors import InputError
from graphq.formats import ModelSource
from graphq.formats.samples import SampleSource
from graphq.ir import Model
from graphq.ir.types import is_float
from graphq.numerics import NOTHING, ROUNDING, Assumptions, Tolerance
from graphq.runtime import Feed
from graphq.runtime.equivalence import Baseline
from graphq.runtime.hard_values import steering_inputs
from graphq.runtime.inputs import generate_inputs
from graphq.runtime.samples import read_samples
from graphq.testing.contents import ANY, Domain
from graphq.testing.examples import Example, proto_of
from graphq.testing.text import as_model

GivenExample: TypeAlias = ModelSource | tuple[ModelSource, Mapping[str, ArrayLike]]

_GENERATED_FEEDS = 3


def assert_equivalent(
    a: ModelSource, b: ModelSource, data: SampleSource | None = None, keeps: Tolerance = ROUNDING
) -> None:
    """Raise `AssertionError` unless `b` gives the outputs of `a`, with their names, types and shapes.

    A model may also be given as text. `data` is whatever `graphq.quantize` takes; without it, inputs
    are generated.
    """
    __tracebackhide__ = True
    model = as_model(a)
    feeds = generate_inputs(model, _GENERATED_FEEDS) if data is None else read_samples(data, model)
    if mismatch := Baseline(model, feeds).mismatch(as_model(b), keeps):
        raise AssertionError(f"the models differ: {mismatch}")


def given_example(given: GivenExample, assumes: Assumptions = NOTHING) -> Example:
    """Inputs that come with the model are used as they are. Otherwise its values and sizes are searched."""
    source, inputs = given if isinstance(given, tuple) else (given, None)
    model = as_model(source)
    proto = proto_of(model)
    if inputs is None:
        [feed] = generate_inputs(model, 1)
        free = searchable_inputs(model, feed, assumes)
        return Example(proto, {**feed, **{name: free[name].clip(feed[name]) for name in free}}, free)
    dtypes = {value.name: value.dtype for value in model.graph.inputs}
    for name in inputs.keys() - dtypes.keys():
        raise InputError(f"the example has no input {name!r}")
    return Example(proto, {name: np.asarray(x, dtypes[name]) for name, x in inputs.items()}, {})


def searchable_inputs(model: Model, feed: Feed, assumes: Assumptions) -> dict[str, Domain]:
    """The inputs that may hold any values: all but wide integers that are ids, sizes or masks."""
    spared = steering_inputs(model) | {value.name for value in model.graph.inputs if is_mask(value)}
    numbers = (name for name, x in feed.items() if not x.dtype.hasobject)
    free = (x for x in numbers if is_float(feed[x].dtype) or feed[x].itemsize <= 2 or x not in spared)
    return dict.fromkeys(free, ANY.assuming(assumes))
