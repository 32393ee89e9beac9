"""Pipelines as text: `inline, repeat(fold-constants(max_growth=0), remove-dead-code)`."""

import ast
import re
from typing import Any

from graphq.errors import InputError
from graphq.pipeline.base import Pass
from graphq.pipeline.manager import Repeat
from graphq.pipeline.registry import create

# With its hyphens spelled as a letter, the text is a Python list of calls.
_HYPHEN = "\N{LATIN LETTER DENTAL CLICK}"
_STRING_OR_NAME = re.compile(r"""("[^"]*"|'[^']*')|\b[A-Za-z_][\w-]*""")


def parse_pipeline(text: str) -> list[Pass]:
    """Options are Python literals, and a bare word is a string."""
    python = _STRING_OR_NAME.sub(lambda found: found[1] or found[0].replace("-", _HYPHEN), text)
    try:
        return [_step(item) for item in _items(ast.parse(f"[{python}]", mode="eval").body)]
    except SyntaxError as error:
        expected = "expected NAME or NAME(OPTION=VALUE), separated by commas, with paths in quotes"
        raise InputError(f"cannot read the passes {text!r}: {expected}") from error


def _items(tree: ast.expr) -> list[ast.expr]:
    if not isinstance(tree, ast.List):
        raise SyntaxError
    return tree.elts


def _step(tree: ast.expr) -> Pass:
    match tree:
        case ast.Name(name):
            return create(name.replace(_HYPHEN, "-"))
        case ast.Call(ast.Name("repeat"), steps, []):
            return Repeat(map(_step, steps))
        case ast.Call(ast.Name(name), [], keywords):
            options = {str(word.arg).replace(_HYPHEN, "_"): _value(word.value) for word in keywords}
            return create(name.replace(_HYPHEN, "-"), **options)
    raise SyntaxError


def _value(tree: ast.expr) -> Any:
    match tree:
        case ast.Name(word):
            return {"true": True, "false": False, "none": None}.get(word, word.replace(_HYPHEN, "-"))
        case ast.List(items):
            return [_value(item) for item in items]
        case ast.Dict(keys, items) if all(isinstance(key, ast.Name | ast.Constant) for key in keys):
            return {_value(key): _value(item) for key, item in zip(keys, items, strict=True) if key}
    try:
        return ast.literal_eval(tree)
    except (ValueError, TypeError) as error:
        raise SyntaxError from error
