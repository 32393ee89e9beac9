"""What the user asks for, resolved against a target into settings for each node."""

from __future__ import annotations

import fnmatch
import math
import os
from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from graphq.calibrate.layers import LAYER_OPS
from graphq.errors import InputError, suggest
from graphq.files import PathLike
from graphq.ir import Model, Node
from graphq.plan.text_files import parse_text, read_text_file
from graphq.protos.recipe_pb2 import Activations, Override, Range, Recipe, Target, Type, Weights

RecipeSource: TypeAlias = Recipe | PathLike | None

DEFAULT_TARGET = "onnxruntime"


def load_recipe(source: RecipeSource) -> Recipe:
    """A recipe that the caller may change, from a message, a file, or text that holds a field."""
    recipe = Recipe()
    if isinstance(source, Recipe):
        recipe.CopyFrom(source)
    elif isinstance(source, str) and not os.path.exists(source) and any(x in source for x in ("{", ": ")):  # noqa: PTH110
        parse_text(source, recipe, "the recipe")
    elif source is not None:
        read_text_file(source, recipe)
    return recipe


def built_in_targets() -> dict[str, Target]:
    files = sorted((resources.files("graphq.plan") / "targets").iterdir(), key=lambda file: file.name)
    return {Path(x.name).stem: parse_text(x.read_text("utf-8"), Target(), x.name) for x in files}


def load_target(name: str) -> Target:
    """A built-in target or a target file, with what it leaves unset taken from its base."""
    known = built_in_targets()
    if name not in known and not Path(name).is_file():
        raise InputError(f"{name!r} is neither a file nor one of the targets {', '.join(known)}")
    own = known[name] if name in known else read_text_file(name, Target())
    if not own.base:
        return own
    if own.base not in known:
        raise InputError(f"{name}: its base {own.base!r} is no built-in target{suggest(own.base, known)}")
    target = load_target(own.base)
    for field in ("layer_ops", "types"):
        if getattr(own, field):
            del getattr(target, field)[:]
    target.MergeFrom(own)
    return target


def code_dtype(settings: Activations | Weights) -> np.dtype[Any]:
    return np.dtype(Type.Name(settings.type).lower())


def exact_pattern(name: str) -> str:
    """The name pattern that matches only this name."""
    return "".join(f"[{letter}]" if letter in "*?[" else letter for letter in name)


class Settings:
    """A recipe on top of its target. `settings[node]` is everything that applies to the node."""

    def __init__(self, recipe: RecipeSource = None, original: Model | None = None) -> None:
        """A node keeps the operator that it had in `original`: preparation may turn a MatMul into a Gemm."""
        self._original = original
        self._ops = {node.label: node.op.name for node in original.graph.all_nodes()} if original else {}
        self.recipe = load_recipe(recipe)
        self.target_name = self.recipe.target or DEFAULT_TARGET
        self.target = load_target(self.target_name)
        self._defaults = Override(activations=self.target.activations, weights=self.target.weights)
        self._defaults.MergeFrom(Override(activations=self.recipe.activations, weights=self.recipe.weights))
        if not self.recipe.max_overhead >= 0:
            raise InputError(f"the recipe's max_overhead {self.recipe.max_overhead} is not 0 or more")
        for overrides in [[], *([override] for override in self.recipe.layers)]:
            self._validate(self._merged(overrides))

    def __getitem__(self, node: Node) -> Override:
        return self.shared_by([node])

    def shared_by(self, nodes: Iterable[Node]) -> Override:
        """What applies to any of the nodes, for something that they have in common."""
        nodes = list(nodes)
        return self._merged(x for x in self.recipe.layers if any(self.matches(x, node) for node in nodes))

    @property
    def opset(self) -> int:
        """The first that has these quantizers: 13 brought a scale for each channel, and 21 wider codes."""
        parts = [
            x for each in (self._defaults, *self.recipe.layers) for x in (each.activations, each.weights)
        ]
        return 21 if any(code_dtype(part).itemsize > 1 for part in parts) else 13

    def require_matches(self, model: Model) -> None:
        """Refuse an operator or a pattern that matches no node: it is most likely misspelled."""
        nodes = model.graph.all_nodes()
        ops = dict.fromkeys(map(self._op, nodes))
        for override in self.recipe.layers:
            for op in (op for op in override.op_type if op not in ops):
                raise InputError(f"the recipe's op_type {op!r} matches no node{suggest(op, ops)}")
            eligible = [node for node in nodes if self.matches(Override(op_type=override.op_type), node)]
            for pattern in override.name:
                if not any(self._is_named(node, pattern) for node in eligible):
                    nearest = suggest(pattern, (node.label for node in eligible))
                    raise InputError(f"the recipe's name {pattern!r} matches no node{nearest}")

    def excluding(self, names: Iterable[str]) -> Settings:
        recipe = load_recipe(self.recipe)
        recipe.layers.add(name=map(exact_pattern, names), exclude=True)
        return Settings(recipe, self._original)

    def unhurried(self) -> Settings:
        """With no limit on the time that accuracy may cost, unless the recipe sets one."""
        recipe = load_recipe(self.recipe)
        if not recipe.HasField("max_overhead"):
            recipe.max_overhead = math.inf
        return Settings(recipe, self._original)

    def _op(self, node: Node) -> str:
        return self._ops.get(node.label, node.op.name)

    def matches(self, override: Override, node: Node) -> bool:
        if override.op_type and self._op(node) not in override.op_type:
            return False
        return not override.name or any(self._is_named(node, pattern) for pattern in override.name)

    def _is_named(self, node: Node, pattern: str) -> bool:
        """A result lends its node its name, unless that is a layer's: decisions are saved under those."""
        results = (x.name for x in node.outputs if self._ops.get(x.name) not in (*LAYER_OPS, "Gather"))
        return any(x == pattern or fnmatch.fnmatchcase(x, pattern) for x in (node.name, *results) if x)

    def _merged(self, overrides: Iterable[Override]) -> Override:
        merged = Override()
        for part in (self._defaults, *overrides):
            merged.MergeFrom(part)
        return merged

    def _validate(self, settings: Override) -> None:
        activations = settings.activations
        for kind, part in (("activations", activations), ("weights", settings.weights)):
            if self.target.types and part.type not in self.target.types:
                raise InputError(f"the target {self.target_name} cannot take {code_dtype(part)} {kind}")
            if self.target.symmetric_only and not part.symmetric:
                raise InputError(f"the target {self.target_name} takes only symmetric {kind}")
        if not 0 < activations.percentile <= 100:
            raise InputError(f"the recipe's percentile {activations.percentile} is outside (0, 100]")
        if not 0 <= activations.outlier_strength <= 1:
            raise InputError(
                f"the recipe's outlier_strength {activations.outlier_strength} is outside [0, 1]"
            )
        if activations.HasField("range"):
            _validate_range(activations.range)
        if settings.HasField("result_range"):
            _validate_range(settings.result_range)


def _validate_range(fixed: Range) -> None:
    if not -math.inf < fixed.min < fixed.max < math.inf:
        raise InputError(
            f"the recipe's range from {fixed.min:g} to {fixed.max:g} needs a finite min below its max"
        )
