"""The flags of TensorFlow 1's `quantize_graph`, for `python -m graphq.compat.quantize_graph`."""

import argparse
import sys
from collections.abc import Sequence

from graphq.compat.quantize_graph import GraphRewriter
from graphq.errors import GraphqError, InputError
from graphq.files import reserve_outputs, unwinding_on_signals
from graphq.formats import load, save
from graphq.overwrites import guarding_inputs

_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def main(arguments: Sequence[str] | None = None) -> None:
    flags = _parser().parse_args(arguments)
    try:
        with guarding_inputs(), unwinding_on_signals():
            _rewrite(flags)
    except GraphqError as error:
        print(f"quantize_graph: {error}", file=sys.stderr)
        sys.exit(2)


def _rewrite(flags: argparse.Namespace) -> None:
    fallback = flags.quantized_fallback_min, flags.quantized_fallback_max
    if fallback.count(None) == 1:
        raise InputError("give both --quantized_fallback_min and --quantized_fallback_max, or neither")
    reserve_outputs(flags.output, is_model=True)
    rewriter = GraphRewriter(
        load(flags.input).to_graphdef(),
        flags.mode,
        (flags.quantized_input_min, flags.quantized_input_max) if flags.quantized_input else None,
        None if None in fallback else fallback,
        bitdepth=flags.bitdepth,
        strip_redundant_quantization=flags.strip_redundant_quantization,
    )
    save(load(rewriter.rewrite(flags.output_node_names.split(","))), flags.output)


def _parser() -> argparse.ArgumentParser:
    """The flags' parser.

    It is argparse's, since a switch must take the forms --flag, --noflag and --flag=false.
    """
    parser = argparse.ArgumentParser(
        "python -m graphq.compat.quantize_graph", description="Rewrite a frozen GraphDef to eight bits."
    )
    flag = parser.add_argument

    def switch(name: str, default: bool, meaning: str) -> None:
        flag(f"--{name}", type=_truth, nargs="?", const=True, default=default, metavar="BOOL", help=meaning)
        flag(f"--no{name}", dest=name, action="store_false", help=argparse.SUPPRESS)

    flag("--input", required=True, help="the frozen GraphDef, binary or text")
    flag("--output", required=True, help="where to write the result")
    flag("--output_node_names", required=True, help="the nodes to keep, separated by commas")
    flag("--mode", default="eightbit", help="eightbit (the default), weights or weights_rounded")
    flag("--bitdepth", type=int, default=8, help="for weights_rounded (default 8)")
    switch("strip_redundant_quantization", True, "stay in 8 bits between kernels (default true)")
    switch("quantized_input", False, "make the float placeholders quint8 (default false)")
    flag("--quantized_input_min", type=float, default=0, help="what the input 0 means (default 0)")
    flag("--quantized_input_max", type=float, default=1, help="what the input 255 means (default 1)")
    flag("--quantized_fallback_min", type=float, help="with the next, a range in place of measured ones")
    flag("--quantized_fallback_max", type=float, help="the other end of that range")
    return parser


def _truth(text: str) -> bool:
    if text.lower() not in _TRUTHS:
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return _TRUTHS[text.lower()]
