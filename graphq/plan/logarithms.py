"""The layers whose results a logarithm reads, as in a log-mel front end.

Quantizing adds noise in proportion to the largest values, and the logarithm makes the smallest count as much.
"""

from graphq.dialects import Trait, has_trait, standard_name
from graphq.ir import Model, Node
from graphq.layers import layer_of

_KEEPING_RANGE = (
    "Abs", "Add", "AveragePool", "Cast", "Clip", "Concat", "DFT", "Div", "Max", "MaxPool", "Min", "Mul",
    "Neg", "Pad", "Pow", "ReduceL1", "ReduceL2", "ReduceMean", "ReduceSum", "ReduceSumSquare", "Sqrt",
    "STFT", "Sub", "Sum", "Where",
)  # fmt: skip
"""Through these a small value stays small beside a large one. An activation or a normalization ends that."""


def nodes_before_logarithms(model: Model) -> set[Node]:
    found = set[Node]()
    pending = [node.input(0) for node in model.graph.all_nodes() if _is_like_a_logarithm(node)]
    while pending:
        node = pending.pop().producer
        if node is None or node in found:
            continue
        if has_trait(node.op, Trait.MOVES_DATA):
            pending.append(node.input(0))
        elif standard_name(node.op) in _KEEPING_RANGE or layer_of(node) is not None:
            pending += filter(None, node.inputs)
        found.add(node)
    return found


def _is_like_a_logarithm(node: Node) -> bool:
    """A low power, as in power-law compression, is too."""
    if standard_name(node.op) == "Pow" and node.input(1).const is not None:
        exponent = node.input(1).numpy()
        return bool(((exponent > 0) & (exponent < 0.5)).all())
    return standard_name(node.op) == "Log"
