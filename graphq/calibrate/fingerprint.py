"""Telling one model from another. Stored statistics depend on the result, so it must never change."""

import hashlib
import json
from typing import Any

import numpy as np
from google.protobuf.message import Message

from graphq.ir import Graph, Model, Node, Tensor


def fingerprint(model: Model) -> str:
    """A digest of the operations, the values' names and the weights. This reads every weight once.

    It ignores where and how the weights are stored, the order and names of the nodes, declared
    shapes and metadata: none of them changes what a value holds.
    """
    functions = sorted(_digest([x.op, x.overload, x.graph]) for x in model.functions)
    return _digest([model.graph, functions])


def _digest(description: object) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True, default=_described).encode()).hexdigest()


def _described(item: Any) -> object:
    match item:
        case Graph():
            return {
                "inputs": [[x.name, x.default] for x in item.inputs],
                "constants": {x.name: x.const for x in item.constants},
                "nodes": sorted(map(_digest, item.nodes)),
                "outputs": [x.name for x in item.outputs],
            }
        case Node():
            opset = item.graph.context.opsets.get(item.op.domain)
            names = [[x.name if x else "" for x in values] for values in (item.inputs, item.outputs)]
            return [item.op, opset, names, dict(item.attrs)]
        case Tensor():
            array = np.ravel(item.numpy())
            if array.dtype.hasobject:
                return ["string", item.shape, array.tolist()]
            return [item.dtype.name, item.shape, hashlib.sha256(array.view(np.uint8).data).hexdigest()]
        case Message():
            return item.SerializeToString(deterministic=True).hex()
        case np.ndarray() | np.generic():
            return item.tolist()
    return str(item)
