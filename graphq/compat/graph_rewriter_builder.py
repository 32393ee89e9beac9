"""The names of `tf.contrib.quantize` and of the Object Detection API's `graph_rewriter_builder`.

There is no default graph, so each function takes one and returns the rewritten one: a proto of the
same class for a proto, and otherwise a `Model`. The caller's graph stays as it was.
"""

import logging
from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message

from graphq.errors import InputError
from graphq.formats import ModelSource, to_bytes
from graphq.passes.training import InsertFakeQuant, LearnedRange, learned_ranges, read_config, read_overrides
from graphq.passes.training.config import ConfigSource
from graphq.passes.training.overrides import OverrideRanges
from graphq.passes.training.variables import Values
from graphq.pipeline import Pass, PassManager

__all__ = [
    "build",
    "create_eval_graph",
    "create_training_graph",
    "experimental_create_eval_graph",
    "experimental_create_training_graph",
    "summarize_collection",
]

_RANGES = "quant_vars"

_log = logging.getLogger(__name__)


def build(
    config: ConfigSource | None = None,
    quant_overrides_config: ConfigSource | None = None,
    is_training: bool = True,
    is_export: bool = False,
    *,
    graph_rewriter_config: ConfigSource | None = None,
) -> Callable[[ModelSource], Any]:
    """The rewrite that a config describes. A config is a message, its text, or the path of a text file.

    `graph_rewriter_config` is TensorFlow's name for `config`. An evaluation graph is never delayed, so
    it is the same with `is_export` as without.
    """
    configs = [x for x in (config, graph_rewriter_config) if x is not None]
    if len(configs) != 1:
        raise InputError("build takes one config, as `config` or as `graph_rewriter_config`")
    if isinstance(quant_overrides_config, bool):
        raise InputError("the second argument is quant_overrides_config; pass is_training by keyword")
    settings = read_config(configs[0])
    overrides = None if quant_overrides_config is None else read_overrides(quant_overrides_config)

    def rewrite(graph: Any = None) -> Any:
        if settings.weight_bits != 8 or settings.activation_bits != 8:
            raise InputError("Only 8bit quantization is supported; the passes allow 2 to 16 bits")
        if overrides is not None:
            graph = _rewritten(graph, OverrideRanges(overrides, is_training))
        if is_training:
            graph = experimental_create_training_graph(
                input_graph=graph,
                symmetric=settings.symmetric,
                quant_delay=settings.delay,
                freeze_bn_delay=settings.delay,
            )
        else:
            graph = experimental_create_eval_graph(input_graph=graph, symmetric=settings.symmetric)
        summarize_collection(_RANGES, graph=graph)
        return graph

    return rewrite


def experimental_create_training_graph(
    input_graph: ModelSource | None = None,
    weight_bits: int = 8,
    activation_bits: int = 8,
    symmetric: bool = False,
    quant_delay: int | None = 0,
    freeze_bn_delay: int | None = None,
    scope: str | None = None,
) -> Any:
    """A graph that learns its ranges. From step `freeze_bn_delay` on, batch norm's statistics are fixed."""
    settings = weight_bits, activation_bits, symmetric, quant_delay or 0, scope or ""
    step = InsertFakeQuant(True, *settings, freeze_bn_delay=freeze_bn_delay)
    return _rewritten(input_graph, step)


def experimental_create_eval_graph(
    input_graph: ModelSource | None = None,
    weight_bits: int = 8,
    activation_bits: int = 8,
    symmetric: bool = False,
    quant_delay: int | None = None,
    scope: str | None = None,
) -> Any:
    """A graph that reads the ranges of the training graph, from variables of the same names."""
    step = InsertFakeQuant(False, weight_bits, activation_bits, symmetric, quant_delay or 0, scope or "")
    return _rewritten(input_graph, step)


def create_training_graph(input_graph: ModelSource | None = None, quant_delay: int = 0) -> Any:
    return experimental_create_training_graph(input_graph, quant_delay=quant_delay)


def create_eval_graph(input_graph: ModelSource | None = None) -> Any:
    return experimental_create_eval_graph(input_graph)


def summarize_collection(
    collection: str, graph: ModelSource, values: Values | None = None
) -> list[LearnedRange]:
    """Log and return the ranges of "quant_vars": those in `values`, or else those that the graph holds."""
    if collection != _RANGES:
        raise InputError(f"the only collection is {_RANGES!r}, not {collection!r}")
    ranges = learned_ranges(graph, values)
    for entry in ranges:
        _log.info("%s", entry)
    return ranges


def _rewritten(graph: ModelSource | None, step: Pass) -> Any:
    if graph is None or hasattr(graph, "as_graph_def"):
        raise InputError(
            "graphq cannot edit a live or default TensorFlow graph; pass graph.as_graph_def(), "
            "and use the GraphDef that is returned"
        )
    model = PassManager([step]).run(graph)
    return type(graph).FromString(to_bytes(model)) if isinstance(graph, Message) else model
