"""Holding one model to another."""

from typing import Any

import onnx

from graphq.errors import InputError
from graphq.formats import ModelSource, load
from graphq.formats.samples import read_samples
from graphq.ir import Model
from graphq.numerics import ROUNDING, Tolerance
from graphq.runtime.equivalence import Baseline
from graphq.runtime.inputs import generate_inputs

GENERATED_FEEDS = 3


def as_model(source: ModelSource) -> Model:
    """Whatever `load` takes, or a model in ONNX's text syntax."""
    if not (isinstance(source, str) and "=>" in source):
        return load(source)
    try:
        return load(onnx.parser.parse_model(source))
    except onnx.parser.ParseError as error:
        raise InputError(f"not a model in ONNX's text syntax: {error}") from error


def assert_equivalent(a: ModelSource, b: ModelSource, data: Any = None, keeps: Tolerance = ROUNDING) -> None:
    """Raise `AssertionError` unless `b` gives the outputs of `a`, with their names, types and shapes.

    `data` is whatever `graphq.quantize` takes; without it, inputs are generated.
    """
    __tracebackhide__ = True
    model = as_model(a)
    feeds = generate_inputs(model, GENERATED_FEEDS) if data is None else read_samples(data, model)
    if mismatch := Baseline(model, feeds).mismatch(as_model(b), keeps):
        raise AssertionError(f"the models differ: {mismatch}")
