"""Recipe lines for some of a model's nodes."""

import fnmatch
import re
from collections.abc import Iterable, Sequence

from google.protobuf import text_format

from graphq.debug.reference import FloatForms
from graphq.formats.text_protos import VERSION
from graphq.protos.recipe_pb2 import Override
from graphq.recipe import exact_pattern

SAFE_TARGET = 'target: "onnxruntime"'


class Adviser:
    def __init__(self, forms: FloatForms) -> None:
        self._forms = forms

    def lines(self, names: Iterable[str], settings: str) -> list[str]:
        """Nodes that the quantizer optimizes away are left out, since a recipe cannot name them."""
        if not (names := list(names)):
            return []
        known = {node.label for node in self._forms.prepared.graph.all_nodes()}
        patterns = _patterns([name for name in dict.fromkeys(names) if name in known], known)
        matches = (
            text_format.MessageToString(Override(name=[x]), as_one_line=True, as_utf8=True) for x in patterns
        )
        return [f"layers {{ {match} {settings} }}" for match in matches]


def recipe_text(sections: Iterable[tuple[str, Sequence[str]]]) -> str:
    """Titled groups of lines as one recipe. A field may be set only once, so repeats are dropped."""
    text, seen = [f"version: {VERSION}"], set[str]()
    for title, lines in sections:
        if fresh := [line for line in lines if line not in seen]:
            text += ["", f"# {title}", *fresh]
            seen.update(fresh)
    return "\n".join(text) + "\n"


def _patterns(names: Sequence[str], known: Iterable[str]) -> list[str]:
    """The same layer of every block becomes one pattern, if that matches nothing else."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(re.sub(r"(?<=[./])\d+(?=[./])", "*", exact_pattern(name)), []).append(name)
    patterns: list[str] = []
    for pattern, members in groups.items():
        whole = len(members) > 1 and sum(fnmatch.fnmatchcase(x, pattern) for x in known) == len(members)
        patterns += [pattern] if whole else map(exact_pattern, members)
    return patterns
