"""The qparams of a model's integer inputs, as the pass integer-io records them."""

from graphq.evaluate.interface import recorded_interface
from graphq.ir import Model, Value
from graphq.numerics import QParams


def recorded_input_qparams(model: Model) -> dict[Value, QParams]:
    """The graph alone may not tell: an integer product holds only its two scales multiplied together."""
    recorded = recorded_interface(model).inputs
    return {value: recorded[value.name] for value in model.graph.inputs if value.name in recorded}
