"""Operators that demand their channels first, as functions that take and give them last."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import onnx

from graphq.errors import InputError
from graphq.formats.onnx.messages import canonical_domain, decode_plain_attribute
from graphq.formats.onnx.writer import encode_attributes
from graphq.ir import Context, Function, Graph, Model, Node, Op, Port
from graphq.numerics import EXACT
from graphq.passes.layout.permutations import Perm, inverse, merge_into_readers, permuted
from graphq.pipeline import Pass
from graphq.rewrite import Builder
from graphq.rewrite.editing import prune
from graphq.rewrite.outlining import unused_ops
from graphq.rewrite.spelling import operator_names

CHANNELS_FIRST = (
    "AveragePool", "BatchNormalization", "Conv", "ConvInteger", "ConvTranspose", "DepthToSpace",
    "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "GroupNormalization", "InstanceNormalization",
    "LpPool", "LRN", "MaxPool", "QLinearConv", "Resize", "SpaceToDepth",
)  # fmt: skip

_MIN_RANK, _IMAGE_RANK = 3, 4
_TRANSPOSE = Op("", "Transpose")


@dataclass
class WrapChannelsFirst(Pass):
    """Replace each of `ops` with its channels-last form between two Transposes."""

    ops: Sequence[str]
    domain: str
    keeps = EXACT

    def __post_init__(self) -> None:
        if not canonical_domain(self.domain):
            raise InputError("channels-last operators need a domain of your own")
        self.ops = operator_names(self.ops)

    def apply(self, model: Model) -> bool:
        if model.format != "onnx" or not any(map(self._rank, model.graph.all_nodes())):
            return False
        prune(model.graph)
        ranks = {node: rank for node in model.graph.all_nodes() if (rank := self._rank(node))}
        kinds: dict[tuple[Op, int], list[Node]] = {}
        for node, rank in ranks.items():
            kinds.setdefault((node.op, rank), []).append(node)
        wrappers = {kind: self._define(model, nodes, kind[1]) for kind, nodes in kinds.items()}
        for node, rank in ranks.items():
            self._call(node, wrappers[node.op, rank], _to_last(rank))
        return True

    def _rank(self, node: Node) -> int | None:
        """The rank of a node to wrap, and None for any other."""
        overload = getattr(node.source, "overload", "")
        if node.subgraphs or overload or not any(fnmatchcase(str(node.op), x) for x in self.ops):
            return None
        data, has_one_result = node.optional_input(0), not any(value.name for value in node.outputs[1:])
        rank = data.rank if data and has_one_result and node.output.rank == data.rank else None
        return rank if rank is not None and rank >= _MIN_RANK else None

    def _define(self, model: Model, nodes: Sequence[Node], rank: int) -> Op:
        """Add a function that takes every operand and attribute that one of the nodes has."""
        op, perm = nodes[0].op, _to_last(rank)
        name = op.name if rank == _IMAGE_RANK else f"{op.name}{rank - 2}d"
        references = {
            each.name: onnx.AttributeProto(name=each.name, ref_attr_name=each.name, type=each.type)
            for node in nodes
            for each in encode_attributes(node)
        }
        opsets = {domain: model.opsets.get(domain, 1) for domain in ("", op.domain)}
        body = Graph(Context(opsets, model.graph.context.infer), name)
        data, *others = (body.add_input(f"x{i}") for i in range(max(len(node.inputs) for node in nodes)))
        first = body.add(_TRANSPOSE, [data], {"perm": list(inverse(perm))}).output
        result = body.add(op, [first, *others], references).output
        body.add_output(body.add(_TRANSPOSE, [result], {"perm": list(perm)}).output, Port("y"))
        wrapper = next(unused_ops(Op(self.domain, name), model.functions))
        model.functions.append(Function(wrapper, "", body, onnx.FunctionProto(attribute=references)))
        return wrapper

    def _call(self, node: Node, wrapper: Op, perm: Perm) -> None:
        """The Transposes go outside any quantizers, which a back end fuses only if they touch the layer."""
        b, data, old = Builder(node, self.name), node.input(0), node.output
        if before := _per_tensor(data.producer, "DequantizeLinear"):
            data = b.like(before, permuted(b, before.input(0), perm), *before.inputs[1:]).output
        else:
            data = permuted(b, data, perm)
        attrs = {each.name: decode_plain_attribute(each) for each in encode_attributes(node)}
        call = b.node(wrapper, data, *node.inputs[1:], **attrs)
        result = call.output
        if after := _per_tensor(old.sole_user, "QuantizeLinear"):
            old, result = after.output, b.like(after, result, *after.inputs[1:]).output
        result = b.Transpose(result, perm=list(inverse(perm)))
        name, node.name = node.name, ""  # by which recipes and reports know the layer
        b.replace([old], [result])
        call.name = name or call.name
        merge_into_readers(result, self.name)


def _to_last(rank: int) -> Perm:
    return (0, *range(2, rank), 1)


def _per_tensor(node: Node | None, name: str) -> Node | None:
    """The node, if it is such a quantizer with one scale."""
    return node if node is not None and node.is_op(name) and node.input(1).shape == () else None
