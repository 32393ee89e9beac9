"""The report's charts, as SVG to put inside a page. Names stay in the page, so none is drawn here."""

import io
import math
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from graphq.debug.layers import LayerFinding
from graphq.debug.meters import TensorMeter
from graphq.evaluate.floor import EIGHT_BITS

_INK, _FAINT, _BLUE, _RED, _AMBER = "#5b6676", "#e6e9ef", "#2f6fde", "#d6453d", "#e8962e"
_BEST_DRAWN_DB = 60
_WORST_DRAWN_DB = -20
_BARS = 72


def error_chart(layers: Sequence[LayerFinding]) -> str:
    """A chart of the error along the network. Each point links to its layer's row."""
    figure, axes = _figure(11.5, 2.9)
    places = np.arange(1, len(layers) + 1)
    own, accumulated = (
        np.clip(np.array(column, float), _WORST_DRAWN_DB, _BEST_DRAWN_DB)
        for column in ([x.own_sqnr_db for x in layers], [x.accumulated_sqnr_db for x in layers])
    )
    known = accumulated < _BEST_DRAWN_DB  # an exact side branch, such as a mask's, would be a spike
    low = min(np.nanmin([*own, *accumulated, EIGHT_BITS.min_sqnr]) - 4, 0)
    axes.axhspan(low, EIGHT_BITS.min_sqnr, color=_RED, alpha=0.045, linewidth=0)
    axes.plot(places[known], accumulated[known], color=_AMBER, linewidth=1.8, label="accumulated")
    dots = axes.scatter(
        places, own, s=20, c=np.where(own < EIGHT_BITS.min_sqnr, _RED, _BLUE), linewidths=0, zorder=3
    )
    dots.set_urls([f"#layer-{place}" for place in places[~np.isnan(own)]])
    axes.set(xlim=(0, len(layers) + 1), xlabel="Layer, in running order", ylabel="SQNR (dB)")
    axes.set_ylim(bottom=low)
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return _svg(figure, "errors")


def histogram(tensor: TensorMeter, key: str) -> str:
    """The values that go into a quantizer, over its range."""
    figure, axes = _figure(3.7, 1.9)
    seen = tensor.distribution
    centres, counts = tensor.histogram
    chosen = tensor.bounds or (seen.low, seen.high)
    reach = max(seen.high - seen.low, abs(seen.high), 1e-12)
    # A range that dwarfs the values runs off the chart instead of squeezing them into one bar.
    low, high = (
        max(min(seen.low, chosen[0]), seen.low - 8 * reach),
        min(max(seen.high, chosen[1]), seen.high + 8 * reach),
    )
    edges = np.linspace(low, high if high > low else low + 1, _BARS + 1)
    heights, _ = np.histogram(np.clip(centres.astype(float), low, high), edges, weights=counts)
    outside = (edges[1:] < chosen[0]) | (edges[:-1] > chosen[1])
    for colour, part in ((_BLUE, ~outside), (_RED, outside)):
        axes.stairs(np.where(part, heights, 0), edges, fill=True, color=colour, linewidth=0, zorder=2)
    margin = (edges[-1] - edges[0]) / 25
    limits = edges[0] - margin, edges[-1] + margin
    if tensor.bounds:
        span = max(chosen[0], limits[0]), min(chosen[1], limits[1])
        axes.axvspan(*span, color=_BLUE, alpha=0.09, linewidth=0)
        axes.vlines(
            chosen, 0, 1, transform=axes.get_xaxis_transform(), color=_INK, linewidth=0.9, linestyle="--"
        )
    axes.set(xlim=limits, yscale="log", ylim=(0.5, 3 * heights.max()))
    decades = range(0, math.ceil(math.log10(3 * heights.max())), 2)
    axes.set_yticks([10.0**x for x in decades], [f"{10**x:,}" for x in decades])
    axes.minorticks_off()
    return _svg(figure, key)


def _figure(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(_FAINT)
    axes.tick_params(colors=_INK, length=0, labelsize=8.5)
    axes.grid(axis="y", color=_FAINT, linewidth=0.8)
    axes.set_axisbelow(True)
    for label in (axes.xaxis.label, axes.yaxis.label):
        label.set(color=_INK, size=9)
    return figure, axes


def _svg(figure: Figure, key: str) -> str:
    """`key` keeps the identifiers of one chart apart from another's, and the same from run to run."""
    text = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": key}):
        figure.savefig(
            text,
            format="svg",
            transparent=True,
            metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")),
        )
    drawing = text.getvalue().partition("<svg")[2].partition(">")[2].replace(' target="_blank"', "")
    width, height = figure.get_size_inches() * 72
    return f'<svg viewBox="0 0 {width:g} {height:g}" role="img">{drawing}'
