"""The grids of a model's integer inputs, as the pass integer-io records them."""

import json

import numpy as np

from graphq.errors import InputError
from graphq.ir import Model, Value
from graphq.numerics import QParams
from graphq.passes.qdq.interface import METADATA_KEY


def recorded_input_grids(model: Model) -> dict[Value, QParams]:
    """The graph alone may not tell: an integer product holds only its two scales multiplied together."""
    entries = model.source.metadata_props if model.format == "onnx" and model.source is not None else ()
    text = next((entry.value for entry in entries if entry.key == METADATA_KEY), "{}")
    try:
        record = json.loads(text).get("inputs", {})
        return {
            value: QParams(np.array(grid["scale"], np.float32), np.array(grid["zero_point"], value.dtype))
            for value in model.graph.inputs
            if (grid := record.get(value.name)) and value.dtype == grid["dtype"]
        }
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"the model's metadata under {METADATA_KEY} is damaged") from error
