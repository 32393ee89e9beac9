"""Lowering a model's opset."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import onnx

from graphq.errors import InputError
from graphq.formats.onnx.inference.faults import node_fault
from graphq.ir import Graph, Model, Node
from graphq.numerics import ROUNDING
from graphq.passes.prepare.conversion import changed_nodes
from graphq.passes.prepare.downgrade.expansions import expand, is_missing
from graphq.passes.prepare.downgrade.older_forms import NoOlderForm, restate
from graphq.passes.prepare.inlining import Inline
from graphq.pipeline import Pass, register, run_pass
from graphq.rewrite import Builder
from graphq.rewrite.editing import prune

MIN_OPSET = 9
_OPSET_WITHOUT_KERNELS = 28
_FIRST_IR_VERSION_WITH_PLAIN_INITIALIZERS = 4


@register
@dataclass
class DowngradeOpset(Pass):
    """Lower the standard opset to `version`, and the IR version with it. An older model stays as it is.

    Each node is restated in the older form of its operator. An operator that the opset lacks is replaced by
    its definition, if ONNX gives one. Otherwise the error names the node. Dead code goes, and local
    functions are inlined if an operator in one changes. Without `version`, only opset 28 is lowered, to 27
    and if the model allows: ONNX Runtime has no quantization kernels in 28.
    """

    version: int | None = None
    keeps = ROUNDING

    def __post_init__(self) -> None:
        if self.version is not None and (not isinstance(self.version, int) or self.version < MIN_OPSET):
            raise InputError(f"an opset can be lowered to {MIN_OPSET} at the least, not to {self.version!r}")

    def apply(self, model: Model) -> bool:
        present = model.opsets.get("", 0)
        version = self.version or present - (present == _OPSET_WITHOUT_KERNELS)
        if model.format != "onnx" or present <= version:
            return False
        if present > (newest := onnx.defs.onnx_opset_version()):
            raise InputError(f"the model has opset {present}, but onnx knows only those to {newest}")
        lowering = _Lowering(version, self.name)
        if self.version is None:
            try:
                lowering.run(model.copy())
            except InputError:
                return False
        lowering.run(model)
        return True


@dataclass
class _Lowering:
    version: int
    name: str

    def run(self, model: Model) -> None:
        if any(changed_nodes(function.graph, self.version) for function in model.functions):
            run_pass(Inline(), model)
        graph, present = model.graph, model.opsets[""]
        prune(graph)
        wholes = self._expand_missing(graph)
        changed = set(changed_nodes(graph, self.version))
        for each in (graph, *(function.graph for function in model.functions)):
            each.context.opsets[""] = self.version
        for node in _operands_first(graph):
            if node in changed and node in node.graph:
                try:
                    self._lower(node, present)
                except NoOlderForm as reason:
                    raise self._refusal(node, wholes.get(node), str(reason)) from None
        for value in graph.all_values():
            value.forget_type()  # some were inferred halfway, from a new form under the old opset
        self._lower_ir_version(model)

    def _expand_missing(self, graph: Graph) -> dict[Node, Node]:
        """Gives, for each new node, the loaded one that it is part of."""
        wholes: dict[Node, Node] = {}
        while missing := [node for node in graph.all_nodes() if is_missing(node, self.version)]:
            for node in (node for node in missing if node in node.graph):
                parts = expand(node, self.name)
                if parts is None:
                    raise self._refusal(node, wholes.get(node), "that opset lacks the operator")
                wholes.update(dict.fromkeys(parts, wholes.get(node, node)))
        return wholes

    def _lower(self, node: Node, present: int) -> None:
        b = Builder(node, self.name)
        results = restate(b, present)
        for each in [node] if results is None else b.staged:
            if fault := node_fault(each):
                raise NoOlderForm(f"there it {fault.partition(f'{each.label!r} ')[2]}")
        if results is not None:
            b.replace(node.outputs, results)

    def _refusal(self, node: Node, whole: Node | None, reason: str) -> InputError:
        subject = whole or node
        part = f"its definition needs {node.op}, and " if whole else ""
        return InputError(
            f"{subject.op} node {subject.label!r} cannot be lowered to opset {self.version}: {part}{reason}"
        )

    def _lower_ir_version(self, model: Model) -> None:
        """An older runtime refuses a newer IR version, whatever the opset."""
        opsets = [onnx.helper.make_opsetid(*opset) for opset in model.opsets.items()]
        needed = onnx.helper.find_min_ir_version_for(opsets, ignore_unknown=True)
        needed = max(needed, _FIRST_IR_VERSION_WITH_PLAIN_INITIALIZERS)
        has_overloads = any(function.overload for function in model.functions)
        if model.source is not None and model.source.ir_version > needed and not has_overloads:
            model.source = copy.deepcopy(model.source)  # copies of the model share it
            model.source.ir_version = needed


def _operands_first(graph: Graph) -> Iterator[Node]:
    """Each node after all that its types follow from, so that those are inferred in their final form."""
    for node in graph.nodes:
        for subgraph in node.subgraphs:
            yield from _operands_first(subgraph)
        yield node
