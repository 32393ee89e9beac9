"""`graphq edit`: cut a model, and change its shapes, names and opset."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

from graphq.cli.options import operators_option
from graphq.errors import InputError, one_line

if TYPE_CHECKING:
    from graphq.ir import Dim, Model

_MAX_LISTED = 8


@click.command()
@click.argument("source", metavar="MODEL")
@click.option("-o", "--output", required=True, metavar="OUT", help="Where to write the result.")
@click.option("--inputs", multiple=True, metavar="A,B", help="Cut off what computes these values.")
@click.option("--outputs", multiple=True, metavar="A,B", help="Return these values, and cut off the rest.")
@click.option("--add-outputs", multiple=True, metavar="A,B", help="Return these values as well.")
@click.option("--dim", multiple=True, metavar="NAME=SIZE", help="Give a symbol a size, or another name.")
@click.option("--shape", multiple=True, metavar="INPUT=1,3,h,w", help="Give an input a shape; ? is any size.")
@click.option("--rename", multiple=True, metavar="OLD=NEW", help="Rename an input, an output or any value.")
@click.option("--opset", type=int, metavar="N", help="Raise or lower the ONNX opset.")
@operators_option
def edit(
    source: str,
    output: str,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    add_outputs: tuple[str, ...],
    dim: tuple[str, ...],
    shape: tuple[str, ...],
    rename: tuple[str, ...],
    opset: int | None,
) -> None:
    """Cut MODEL, and change its shapes, names and opset.

    Every name is one that MODEL has; `graphq show MODEL` lists them. All flags but --opset may be
    repeated. MODEL and OUT may be -, for standard input and output.
    """
    if not (inputs or outputs or add_outputs or dim or shape or rename) and opset is None:
        raise click.UsageError("Name an edit, such as --outputs A,B or --dim batch=1.")
    dims = {name: _size(text, f"--dim {name}") for name, text in _pairs("--dim", "NAME=SIZE", dim).items()}
    shapes = {name: _shape(name, text) for name, text in _pairs("--shape", "INPUT=1,3,h,w", shape).items()}
    names = _pairs("--rename", "OLD=NEW", rename)

    from graphq import surgery
    from graphq.cli.streams import model_output, read_model
    from graphq.runtime.blame import blaming_invalid_model
    from graphq.runtime.validity import check_validity

    with model_output(output) as write, blaming_invalid_model(source):
        model = original = read_model(source)
        fed, returned, added = (_names(model, texts) for texts in (inputs, outputs, add_outputs))
        # The model's own inputs are shaped before the cut, so that their sizes reach the new inputs.
        inner = set(fed).difference(value.name for value in model.graph.inputs)
        later = {name: shapes.pop(name) for name in fed if name in inner and name in shapes}
        if dims or shapes:
            if returned:  # a layer that is cut off must not refuse the new sizes
                kept = [*returned, *added, *fed, *(value.name for value in model.graph.inputs)]
                model = surgery.cut(model, outputs=kept)
            model = surgery.set_shapes(model, shapes, dims=dims)
        if fed or returned or added:
            model = surgery.cut(model, fed, returned, add_outputs=added)
        if later:
            model = surgery.set_shapes(model, later)
        for name in sorted(names.keys() & (_all_names(original) - _all_names(model))):
            raise InputError(f"cannot rename {name!r}: the cut removes it")
        model = surgery.rename(model, names) if names else model
        model = model if opset is None else surgery.set_opset(model, opset)
        check_validity(original, model)
        write(model)
        _show(original, model)


def _pairs(flag: str, form: str, texts: Iterable[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in (piece for whole in texts for piece in _pieces(whole)):
        name, equals, value = (part.strip() for part in text.rpartition("="))
        if not equals or not name:
            raise InputError(f"{flag} takes {form}, not {text!r}")
        if pairs.setdefault(name, value) != value:
            raise InputError(f"{flag} is given twice for {name!r}")
    return pairs


def _pieces(text: str) -> list[str]:
    """Commas may separate pairs too, as in a=1,3,b=2."""
    pieces = re.split(r",(?=[^,]*=)", text)
    return pieces if all("=" in piece for piece in pieces) else [text]


def _all_names(model: Model) -> set[str]:
    return {*model.values(), *model.graph.outputs_by_name()}


def _size(text: str, subject: str) -> int | str:
    if re.fullmatch(r"[0-9]{1,18}", text):
        return int(text)
    if not re.fullmatch(r"[^\W\d][\w.]*", text):
        raise InputError(f"{subject}: {text!r} is neither a size nor a name")
    return text


def _shape(name: str, text: str) -> list[Dim]:
    inside = text.strip("[]() ")
    items = [item.strip() for item in inside.removesuffix(",").split(",")] if inside else []
    return [None if item in ("?", "-1", "None") else _size(item, f"--shape {name}") for item in items]


def _names(model: Model, texts: Sequence[str]) -> list[str]:
    """Commas separate names, unless a value has the whole text as its name."""
    known = model.values() if texts else {}
    names = [x for text in texts for x in ([text] if text in known else map(str.strip, text.split(","))) if x]
    if texts and not names:
        raise InputError("--inputs, --outputs and --add-outputs each need a name")
    return names


def _show(original: Model, model: Model) -> None:
    graph = model.graph
    returned = zip(graph.ports, graph.outputs, strict=True)
    sides = {
        "inputs": [f"{value.name}: {value.type}" for value in graph.inputs],
        "outputs": [f"{port.name}: {port.declared if port.source else x.type}" for port, x in returned],
    }
    for title, lines in sides.items():
        more = [f"and {len(lines) - _MAX_LISTED} more"] if len(lines) > _MAX_LISTED else []
        click.echo("\n  ".join([f"{title}:", *map(one_line, lines[:_MAX_LISTED]), *more]))
    if original.opsets.get("") != model.opsets.get(""):
        click.echo(f"opset: {original.opsets.get('')} -> {model.opsets['']}")
    click.echo(f"nodes: {len(original.graph.all_nodes())} -> {len(graph.all_nodes())}")
