"""Recurrent layers."""

import numpy as np

from graphq.testing.site import Site, generator

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@generator("LSTM", "GRU", "RNN")
def recurrent(site: Site) -> None:
    x = site.operand(0, (site.size(), site.size(), site.size()))
    site.require(x.rank == 3)
    length, batch, width = x.shape
    hidden = site.fixed("hidden_size") or site.choose((2, 1, 3))
    site.attribute("hidden_size", [hidden])
    both = site.attribute("direction", [None, "reverse", "bidirectional"]) == "bidirectional"
    directions, rows = 1 + both, _GATES[site.op.name] * hidden
    site.operand(1, (directions, rows, width), weight=True)
    site.operand(2, (directions, rows, hidden), weight=True)
    if site.has(3):
        site.operand(3, (directions, 2 * rows), weight=True)
    if site.has(4):
        site.operand(4, (batch,), np.int32, between=(1, length), weight=True)
    for index in filter(site.has, (5, 6)):
        site.operand(index, (directions, batch, hidden))
    if site.has(7):
        site.operand(7, (directions, 3 * hidden), weight=True)
    site.attribute("clip", [None, None, 0.5])
    site.attribute("input_forget", [None, None, 1])
    site.attribute("linear_before_reset", [None, 1])
    site.results = max(site.results, site.choose((1, 2, 2 + (site.op.name == "LSTM"))))
