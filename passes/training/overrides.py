"""Fake quantizers with fixed ranges, on the tensors that a config names."""

import math
import re
import warnings
from dataclasses import dataclass
from posixpath import dirname, join

from graphq.dialects.tf import DOMAIN
from graphq.errors import InputError, suggest
from graphq.files import naming
from graphq.ir import Model, Value
from graphq.numerics import LOSSY
from graphq.passes.prepare import UpgradeOpset
from graphq.passes.training import onnx
from graphq.passes.training.graphdef import FakeQuantNodes
from graphq.passes.training.insertion import check_settings, refuse_optimizers
from graphq.passes.training.layers import VARIABLES, before_reads, find_layers
from graphq.passes.training.placement import is_float32
from graphq.passes.training.quantizers import is_one_of, is_quantized, unquantized
from graphq.passes.training.scopes import Rerouting, Scope
from graphq.pipeline import Pass, run_pass
from graphq.protos.quant_overrides_pb2 import QuantConfig, QuantOverrides

_FIXED_QUANTIZERS = "FakeQuantWithMinMaxArgs", "QuantizeLinear"
_NODE_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./-]*")


@dataclass
class OverrideRanges(Pass):
    """Quantize the first result of each named operation. The overrides' delays apply only in `training`."""

    keeps = LOSSY

    overrides: QuantOverrides
    training: bool = True

    def apply(self, model: Model) -> bool:
        refuse_optimizers(model)
        for config in self.overrides.quant_configs:
            _check(config)
        targets = self._targets(model)
        if model.format == "onnx" and targets:
            needed = onnx.opset_for(max(bits for _, bits in targets.values()))
            targets = self._targets(model) if run_pass(UpgradeOpset(needed), model) else targets
        nodes = FakeQuantNodes(model.graph, self.training)
        for x, (config, bits) in targets.items():
            scope = Scope.for_quantizer(
                x, _scope(config), "" if model.format == "onnx" else DOMAIN, x.producer
            )
            readers, delay = Rerouting(x), config.delay if self.training else 0
            if model.format == "onnx":
                readers.to(onnx.fixed_pair(scope, x, config.min, config.max, bits))
            else:
                readers.to(nodes.fixed(scope, x, config.min, config.max, bits, delay))
        nodes.finish()
        return bool(targets)

    def _targets(self, model: Model) -> dict[Value, tuple[QuantConfig, int]]:
        """The tensors that are yet to be quantized, with the width of each."""
        graph, weights = model.graph, list(dict.fromkeys(layer.weight for layer in find_layers(model)))
        named = model.values() | graph.outputs_by_name()
        named |= {node.name: node.output for node in graph.all_nodes() if node.name and node.outputs}
        targets: dict[Value, tuple[QuantConfig, int]] = {}
        for config in self.overrides.quant_configs:
            name = config.op_name
            value = named.get(name) or named.get(name.removesuffix(":0"))
            ran_before = any(f"{_scope(config)}/{op}" in named for op in _FIXED_QUANTIZERS)
            if value is None:
                if ran_before:  # the operation was a batch norm, and has been folded since
                    continue
                raise InputError(f"the override's op_name {name!r} is not in the graph{suggest(name, named)}")
            for x in _tensors(name, value, weights):
                if x in targets:
                    raise InputError(f"{name!r} has two overrides")
                if not is_quantized(x):
                    targets[x] = config, config.weight_bits if x in weights else config.activation_bits
                elif not ran_before:
                    warnings.warn(
                        f"{name!r} has a quantizer already, so its override is not used", stacklevel=1
                    )
        return targets


def _tensors(name: str, value: Value, weights: list[Value]) -> list[Value]:
    """A variable stands for what layers read of it, since its other readers update or save it."""
    if is_one_of(value.producer, *VARIABLES):
        if reads := [x for x in weights if before_reads(unquantized(x)) is value]:
            return reads
        raise InputError(f"{name!r} is a variable, and no layer's weight; name the operation that reads it")
    if not is_float32(value):
        raise InputError(f"the override of {name!r} needs a float32 tensor, not {value.type}")
    return [value]


def _scope(config: QuantConfig) -> str:
    return join(dirname(config.op_name), config.quant_op_name)


def _check(config: QuantConfig) -> None:
    with naming(f"the override of {config.op_name!r}"):
        if not config.fixed_range:
            raise InputError("only fixed ranges are supported; set fixed_range: true")
        if not config.quant_op_name:
            raise InputError("quant_op_name is missing")
        if not _NODE_NAME.fullmatch(config.quant_op_name):
            raise InputError(f"quant_op_name {config.quant_op_name!r} cannot name a node")
        if not -math.inf < config.min < config.max < math.inf:
            raise InputError(f"min ({config.min:g}) must be below max ({config.max:g}), and both finite")
        check_settings(config.delay, weight_bits=config.weight_bits, activation_bits=config.activation_bits)
