"""What the user asks for, resolved against a target into settings for each node."""

from __future__ import annotations

import fnmatch
import math
import os
from collections.abc import Iterable
from typing import TypeAlias

from graphq.algorithms.noise import storage_dtype
from graphq.errors import InputError, suggest
from graphq.files import PathLike
from graphq.formats.text_protos import parse_text, read_text_file
from graphq.ir import Model, Node
from graphq.layers import LAYER_OPS
from graphq.protos.recipe_pb2 import Override, Range, Recipe
from graphq.targets import load_target

RecipeSource: TypeAlias = Recipe | PathLike | None

DEFAULT_TARGET = "onnxruntime"
MIN_BLOCK = 16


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


def exact_pattern(name: str) -> str:
    """The name pattern that matches only this name."""
    return "".join(f"[{letter}]" if letter in "*?[" else letter for letter in name)


class Settings:
    """A recipe on top of its target. `settings[node]` is everything that applies to the node."""

    def __init__(self, recipe: RecipeSource = None, original: Model | None = None) -> None:
        """A node keeps the operator that it had in `original`: preparation may turn a MatMul into a Gemm."""
        self._ops = {node.label: node.op.name for node in original.graph.all_nodes()} if original else {}
        self.recipe = load_recipe(recipe)
        self._matching: dict[Node, set[int]] = {}
        self.target = load_target(self.recipe.target or DEFAULT_TARGET)
        if original is not None:
            self.target.adopt_domains(original)
        self._defaults = Override(activations=self.target.spec.activations, weights=self.target.spec.weights)
        self._defaults.MergeFrom(Override(activations=self.recipe.activations, weights=self.recipe.weights))
        if not self.recipe.max_overhead >= 0:
            raise InputError(f"the recipe's max_overhead {self.recipe.max_overhead} is not 0 or more")
        if not 0 <= self.recipe.eight_bit_share <= 1:
            raise InputError(f"eight_bit_share must be from 0 to 1, not {self.recipe.eight_bit_share}")
        for overrides in [[], *([override] for override in self.recipe.layers)]:
            self._validate(self._merged(overrides))

    def __getitem__(self, node: Node) -> Override:
        return self.shared_by([node])

    def shared_by(self, nodes: Iterable[Node]) -> Override:
        """What applies to any of the nodes, for something that they have in common."""
        return self._merged(self._overrides(nodes))

    @property
    def mode(self) -> str:
        return Recipe.Mode.Name(self.recipe.mode).lower()

    @property
    def everything(self) -> list[Override]:
        """The settings for the whole model, then those for some nodes."""
        return [self._defaults, *self.recipe.layers]

    def asks_for_activations(self, node: Node) -> bool:
        """Whether the recipe says how the node's input is to be quantized."""
        parts = (self.recipe, *self._overrides([node]))
        return any(part.HasField("activations") for part in parts)

    def names(self, node: Node) -> bool:
        """Whether the recipe picks the node by its name."""
        return any(override.name for override in self._overrides([node]))

    def require_matches(self, *models: Model) -> None:
        """Refuse an operator or a pattern that matches no node: it is most likely misspelled."""
        nodes = [node for model in dict.fromkeys(models) for node in model.graph.all_nodes()]
        ops = dict.fromkeys(map(self._op, nodes))
        for override in self.recipe.layers:
            for op in (op for op in override.op_type if op not in ops):
                raise InputError(f"the recipe's op_type {op!r} matches no node{suggest(op, ops)}")
            eligible = [node for node in nodes if self.matches(Override(op_type=override.op_type), node)]
            for pattern in override.name:
                if not any(self._is_named(node, pattern) for node in eligible):
                    nearest = suggest(pattern, (node.label for node in eligible))
                    raise InputError(f"the recipe's name {pattern!r} matches no node{nearest}")

    def _overrides(self, nodes: Iterable[Node]) -> list[Override]:
        """Matches are remembered, as a saved recipe has a line for every layer."""
        found, overrides = set(), self.recipe.layers
        for node in nodes:
            if node not in self._matching:
                self._matching[node] = {i for i, x in enumerate(overrides) if self.matches(x, node)}
            found |= self._matching[node]
        return [overrides[index] for index in sorted(found)]

    def _op(self, node: Node) -> str:
        return self._ops.get(node.label, node.op.name)

    def matches(self, override: Override, node: Node) -> bool:
        if override.op_type and self._op(node) not in override.op_type:
            return False
        return not override.name or any(self._is_named(node, pattern) for pattern in override.name)

    def _is_named(self, node: Node, pattern: str) -> bool:
        """A pattern also matches a node's output name, unless a layer has that name."""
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
            if self.target.spec.types and part.type not in self.target.spec.types:
                raise InputError(f"the target {self.target.name} cannot take {storage_dtype(part)} {kind}")
            if self.target.spec.symmetric_only and not part.symmetric:
                raise InputError(f"the target {self.target.name} takes only symmetric {kind}")
        if not 0 < activations.percentile <= 100:
            raise InputError(f"the recipe's percentile {activations.percentile} is outside (0, 100]")
        if not 0 <= activations.outlier_strength <= 1:
            raise InputError(
                f"the recipe's outlier_strength {activations.outlier_strength} is outside [0, 1]"
            )
        if (block_size := settings.weights.block_size) < MIN_BLOCK or block_size.bit_count() != 1:
            raise InputError(f"block_size must be a power of two from {MIN_BLOCK} up, not {block_size}")
        if activations.HasField("range"):
            _validate_range(activations.range)
        if settings.HasField("result_range"):
            _validate_range(settings.result_range)


def _validate_range(fixed: Range) -> None:
    if not -math.inf < fixed.min < fixed.max < math.inf:
        raise InputError(
            f"the recipe's range from {fixed.min:g} to {fixed.max:g} needs a finite min below its max"
        )
