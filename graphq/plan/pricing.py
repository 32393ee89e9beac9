"""What each candidate costs: bits, or seconds with what is paid at the ends of integer regions."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

from graphq.ir import Model, Value
from graphq.layers import Conv
from graphq.plan.candidates import Entry
from graphq.plan.costs import EstimatedCosts
from graphq.plan.regions import integer_regions
from graphq.plan.solver import Link
from graphq.progress import progress
from graphq.schemes import Candidate, Context, Group
from graphq.schemes.ranges import after_activation
from graphq.schemes.survey import input_shape

_ENTERING, _LEAVING = 1, 2
"""In operators over the whole tensor: QuantizeLinear; DequantizeLinear, and an unfused activation."""

_CHANGING_LAYOUT = 3
"""Float and integer kernels each have their own, and the values are converted too."""

_MAX_NEIGHBOURS = 4


class Size:
    """The price in the modes that only shrink weights."""

    links: Sequence[Link] = ()

    def of(self, candidate: Candidate) -> float:
        return candidate.bits * candidate.group.size


class Time:
    """The price in the modes that have integer kernels. Nothing is timed until a price is asked for."""

    def __init__(self, model: Model, table: Sequence[Entry], context: Context, costs: EstimatedCosts) -> None:
        self._model, self._table, self._context, self.costs = model, table, context, costs
        self.margin = 1.0
        """By this factor a kernel must seem faster than float's, for it to be taken as faster."""

    def of(self, candidate: Candidate) -> float:
        seconds = self._kernels[candidate.group][candidate.timed_as]
        seconds *= 1 if candidate.timed_as == "float" else self.margin
        seconds += sum(map(self.costs.operator, candidate.extra_operators))
        return seconds + self._boundaries[0].get(candidate.group, 0) * candidate.in_region

    @property
    def links(self) -> Sequence[Link]:
        return self._boundaries[1]

    @property
    def in_float(self) -> float:
        return sum(seconds["float"] for seconds in self._kernels.values())

    @cached_property
    def _kernels(self) -> dict[Group, dict[str, float]]:
        found, estimated = {}, EstimatedCosts(self._context.settings.target.spec.speeds)
        for entry in progress(self._table, "Timing layers"):
            kinds = {"float", *(candidate.timed_as for candidate in entry.steps)}
            costs = self.costs if len(kinds) > 1 else estimated  # with nothing to compare, that will do
            layers = (layer for readers in entry.group.by_input for layer in readers)
            each = [costs.kernels(layer, input_shape(layer, self._context), kinds) for layer in layers]
            found[entry.group] = {kind: sum(seconds[kind] for seconds in each) for kind in kinds}
        return found

    @cached_property
    def _boundaries(self) -> tuple[dict[Group, float], list[Link]]:
        groups = [entry.group for entry in self._table]
        return _boundary_costs(self._model, groups, self._context, self.costs.operator)


def _boundary_costs(
    model: Model, groups: Sequence[Group], context: Context, operator: Callable[[float], float]
) -> tuple[dict[Group, float], list[Link]]:
    """What each group pays for being in a region at all, and what neighbours pay if only one of them is."""
    places = {x.node: (i, x) for i, group in enumerate(groups) for x in group.layers if isinstance(x, Conv)}
    region = integer_regions(model, [layer for _, layer in places.values()], context.settings)
    own, links = defaultdict[Group, float](float), defaultdict[tuple[int, ...], float](float)
    sources: dict[Value, tuple[int, ...]] = {}
    for node in model.graph.all_nodes() if places else ():
        before = sorted({x for value in node.dependencies for x in sources.get(value, ())})[-_MAX_NEIGHBOURS:]
        if node not in places:
            sources |= dict.fromkeys(() if node.is_op("Shape") else node.outputs, tuple(before))
            continue
        index, layer = places[node]
        sources[node.output], shape = (index,), input_shape(layer, context)
        reading = operator(math.prod(shape))
        writing = operator(layer.positions(shape) * layer.weight.channels)
        users = after_activation(node.output).users
        enters = layer.input not in region
        leaves = not (users and all(x in places or after_activation(x.output) in region for x in users))
        own[groups[index]] += _ENTERING * reading * enters + _LEAVING * writing * leaves
        for other in (other for other in before if other != index and region):
            links[tuple(sorted((other, index)))] += _CHANGING_LAYOUT * reading / len(before)
    return own, [Link(first, second, cost) for (first, second), cost in links.items()]
