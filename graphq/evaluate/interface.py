"""Floats in and out of a model whose inputs and outputs may be quantized values."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from graphq.dialects.tflite import tensor_qparams
from graphq.errors import InputError
from graphq.ir import Array, Model
from graphq.numerics import QParams
from graphq.runtime import Feed

METADATA_KEY = "graphq.integer_io"


@dataclass
class Interface:
    """The parameters of the inputs and outputs that are quantized, by name."""

    inputs: dict[str, QParams] = field(default_factory=dict)
    outputs: dict[str, QParams] = field(default_factory=dict)

    def encode(self, feed: Feed) -> dict[str, Array]:
        """Floats outside the range are clamped."""
        return {
            name: self.inputs[name].quantize(x) if name in self.inputs and x.dtype.kind == "f" else x
            for name, x in feed.items()
        }

    def decode_inputs(self, feed: Feed) -> dict[str, Array]:
        return {
            name: self.inputs[name].dequantize(x) if name in self.inputs and x.dtype.kind in "iu" else x
            for name, x in feed.items()
        }

    def decode(self, outputs: Mapping[str, Array]) -> dict[str, Array]:
        return {
            name: self.outputs[name].dequantize(x) if name in self.outputs else x
            for name, x in outputs.items()
        }


def recorded_interface(model: Model) -> Interface:
    """The qparams of the inputs and outputs, from the metadata of integer-io or a .tflite file's tensors."""
    if model.format == "tflite":
        ends = {x.name: x for x in model.graph.inputs}, model.graph.outputs_by_name()
        return Interface(*({name: q for name, x in end.items() if (q := tensor_qparams(x))} for end in ends))
    entries = model.source.metadata_props if model.format == "onnx" and model.source is not None else ()
    text = next((entry.value for entry in entries if entry.key == METADATA_KEY), "{}")
    sides = {"inputs": {x.name: x for x in model.graph.inputs}, "outputs": model.graph.outputs_by_name()}
    try:
        record = json.loads(text)
        found = {
            side: {
                name: QParams(
                    np.array(entry["scale"], np.float32), np.array(entry["zero_point"], value.dtype)
                )
                for name, value in values.items()
                if (entry := record.get(side, {}).get(name)) and value.dtype == entry["dtype"]
            }
            for side, values in sides.items()
        }
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"the model's metadata under {METADATA_KEY} is damaged") from error
    return Interface(**found)
