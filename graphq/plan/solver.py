"""Choosing one row for each group: a multiple-choice knapsack of cost against error.

Each unit of error gets a price. For a given price every group's best row is found by itself, except
that neighbouring convolutions pay where an integer region ends; a minimum cut settles that exactly. The
price is found by bisection, and greedy moves then use up what is left.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias

import networkx as nx

_PRICE_DECADES = 24
_BISECTIONS = 20
_MAX_MOVES = 64
_NEVER = (math.inf, math.inf, -1)
_MIN_RETURN = 0.2
"""Spending the whole budget must remove this share of the error, and any part of it in proportion."""

Choice: TypeAlias = list[int]
_Goal: TypeAlias = Literal["cost", "error"]


class Row(NamedTuple):
    cost: float
    error: float
    in_region: bool = False


class Link(NamedTuple):
    """A cost that is paid if just one of two groups is in an integer region."""

    first: int
    second: int
    cost: float


class Problem:
    def __init__(self, rows: Sequence[Sequence[Row]], links: Sequence[Link] = ()) -> None:
        self._rows, self._links = rows, links
        self._neighbours: list[list[tuple[int, float]]] = [[] for _ in rows]
        for first, second, cost in links:
            self._neighbours[first].append((second, cost))
            self._neighbours[second].append((first, cost))

    def cost(self, choice: Choice) -> float:
        chosen = [rows[index] for rows, index in zip(self._rows, choice, strict=True)]
        ends = (x.cost for x in self._links if chosen[x.first].in_region != chosen[x.second].in_region)
        return sum(row.cost for row in chosen) + sum(ends)

    def error(self, choice: Choice) -> float:
        return sum(rows[index].error for rows, index in zip(self._rows, choice, strict=True))

    def least_error(self) -> Choice:
        return [min(range(len(rows)), key=lambda i: (rows[i].error, rows[i].cost)) for rows in self._rows]

    def cheapest(self, max_error: float = math.inf) -> Choice:
        """The least cost within this error, or else the least error."""
        if self.error(choice := self._at_price(0)) <= max_error:
            return choice
        below, above = self._bisect(choice, lambda choice, _: self.error(choice) > max_error)
        # The prices may jump over good choices, so the limit is approached from both sides.
        while self.error(below) > max_error and (move := self._best_move(below, "error", math.inf)):
            below = move
        found = (
            self._improve(x, "cost", max_error)
            for x in (above, below)
            if x is above or self.error(x) <= max_error
        )
        return min(found, key=self.cost)

    def most_accurate(self, start: Choice, budget: float) -> Choice:
        """The least error for at most this much more cost, as far as that is well spent."""
        limit = self.cost(start) + budget

        def is_too_cheap(choice: Choice, price: float) -> bool:
            return self.cost(choice) <= limit and _MIN_RETURN * price * self.error(choice) <= budget

        choice, _ = self._bisect(start, is_too_cheap)
        choice = min(start, choice, key=self.error)
        min_gain = _MIN_RETURN * self.error(choice) / budget if budget else 0
        return self._improve(choice, "error", limit, min_gain)

    def _bisect(self, start: Choice, is_too_cheap: Callable[[Choice, float], bool]) -> tuple[Choice, Choice]:
        """The choices on either side of the price at which the test first fails."""
        centre = (self.cost(start) or 1) / (self.error(start) or 1)
        low, high = -_PRICE_DECADES / 2, float(_PRICE_DECADES)
        below, above = start, self.least_error()
        for _ in range(_BISECTIONS):
            price = centre * 10 ** (middle := (low + high) / 2)
            if is_too_cheap(choice := self._at_price(price), price):
                low, below = middle, choice
            else:
                high, above = middle, choice
        return below, above

    def _at_price(self, price: float) -> Choice:
        """The least cost + price * error."""
        totals = [[(x.cost + price * x.error, x.error, i) for i, x in enumerate(rows)] for rows in self._rows]
        choice = [min(each)[2] for each in totals]
        if not self._links:
            return choice
        # In whole numbers, as the flow algorithm needs. No side is worth more than all the links.
        unit = (sum(link.cost for link in self._links) or 1) / 2**40
        cut: nx.DiGraph[object] = nx.DiGraph()
        sides = {}
        for group in (group for group, near in enumerate(self._neighbours) if near):
            inside, outside = sides[group] = [
                min((x for x in totals[group] if self._rows[group][x[2]].in_region == side), default=_NEVER)
                for side in (True, False)
            ]
            saving = max(min((outside[0] - inside[0]) / unit, 2**42), -(2**42))
            cut.add_edge("inside", group, capacity=max(round(saving), 0))
            cut.add_edge(group, "outside", capacity=max(round(-saving), 0))
        for link in self._links:
            cut.add_edges_from([link[:2], link[1::-1]], capacity=round(link.cost / unit))
        _, (region, _) = nx.minimum_cut(cut, "inside", "outside")
        for group, (inside, outside) in sides.items():
            choice[group] = (inside if group in region else outside)[2]
        return choice

    def _improve(self, choice: Choice, goal: _Goal, limit: float, min_gain: float = 0) -> Choice:
        """Lower the `goal` greedily, while the other of cost and error stays within the limit."""
        other = self.error if goal == "cost" else self.cost
        for _ in range(_MAX_MOVES):
            if not (move := self._best_move(choice, goal, max(limit - other(choice), 0), min_gain)):
                break
            choice = move
        return choice

    def _best_move(self, choice: Choice, goal: _Goal, room: float, min_gain: float = 0) -> Choice | None:
        """The choice with the one change that gains the most for the room that it takes."""
        moves = []
        for group, rows in enumerate(self._rows):
            old = rows[choice[group]]
            near = self._neighbours[group]
            ends = sum(x if self._rows[i][choice[i]].in_region == old.in_region else -x for i, x in near)
            for index, new in enumerate(rows):
                cost = new.cost - old.cost + ends * (new.in_region != old.in_region)
                error = new.error - old.error
                gain, taken = (-cost, error) if goal == "cost" else (-error, cost)
                if gain > max(min_gain * taken, 0) and taken <= room:
                    moves.append((gain / taken if taken > 0 else math.inf, gain, group, index))
        if not moves:
            return None
        *_, group, index = max(moves)
        return [*choice[:group], index, *choice[group + 1 :]]
