"""The report's figures, as SVG for the page and as PDF for a paper."""

from __future__ import annotations

import io
import itertools
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from protosweep.analysis.sigma import Row
from protosweep.reports.document import Figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b5b95", "#555555"]
EDGE_LOOKS: dict[str, dict[str, Any]] = {
    "off the scale": {"marker": "d", "color": COLOURS[-1]},
    "stopped early": {"marker": "|", "color": COLOURS[-1]},
    "diverged": {"marker": "+", "color": COLOURS[3]},
    "failed": {"marker": "x", "color": COLOURS[1]},
}
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name may hold dollar signs
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "svg.hashsalt": "protosweep",
    "legend.frameon": False,
}


def draw(name: str, caption: str, paint: Callable[[Axes], object], height: float = 2.7) -> Figure:
    import matplotlib  # only now, as it takes most of a second
    from matplotlib.figure import Figure as Canvas
    from matplotlib.patheffects import Normal
    from matplotlib.text import Text

    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # glyphs that the font lacks
        canvas = Canvas(figsize=(4.6, height), layout="constrained")
        paint(canvas.subplots())
        svg, pdf = io.BytesIO(), io.BytesIO()
        canvas.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        canvas.set_layout_engine("none")  # the layout is the slow part, and it is done
        # Letters become outlines. Conferences refuse matplotlib's Type 3 fonts, and its others are slow to embed.
        for text in canvas.findobj(Text):
            text.set_path_effects([Normal()])
        canvas.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Figure(name, caption, svg.getvalue().decode(), pdf.getvalue())


def _short(label: str) -> str:
    return textwrap.fill(label[:60], 26)


def legend(axes: Axes, handles: Sequence[Any], labels: Sequence[str]) -> None:
    # Given outright, as matplotlib would hide a label that starts with an underscore.
    axes.legend(handles, [_short(label) for label in labels], fontsize=7, loc="center left", bbox_to_anchor=(1, 0.5))


def _use_a_log_scale(axes: Axes, places: np.ndarray) -> None:
    """With plain numbers on the x axis. Matplotlib's own are formulas, which `STYLE` leaves as their source."""
    from matplotlib.ticker import Formatter, LogLocator

    axes.set_xscale("log")
    is_narrow = places.max() < 30 * places.min()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)) if is_narrow else LogLocator(numticks=6))
    axes.xaxis.set_major_formatter(
        lambda value, _: f"{value:,.0f}" if value >= 1000 else Formatter.fix_minus(f"{value:g}")
    )
    axes.xaxis.set_minor_formatter("")


def seed_dots(axes: Axes, rows: Sequence[Row]) -> None:
    for place, row in enumerate(rows):
        values = list(row.cell.values.values())
        spread = np.linspace(-0.14, 0.14, len(values)) if len(values) > 1 else 0
        colour = COLOURS[-1 if row.is_baseline else 0]
        axes.scatter(values, place + np.zeros(len(values)) + spread, s=16, color=colour, alpha=0.7, lw=0)
        if row.summary:
            axes.plot(row.summary.interval or (), [place + 0.3] * len(row.summary.interval or ()), color="black", lw=1)
            axes.plot(row.summary.mean, place + 0.3, "D", color="black", ms=3.5)
    axes.set_yticks(range(len(rows)), [_short(row.cell.method) for row in rows])
    axes.set_ylim(len(rows) - 0.4, -0.5)
    axes.set_xlabel(rows[0].cell.metric)


def sensitivity(axes: Axes, key: str, metric: str, points: Sequence[tuple[Any, Sequence[float]]]) -> None:
    """Each point is a setting's value and one configuration's seeds."""
    numbers = sorted({value for value, _ in points if isinstance(value, int | float) and not isinstance(value, bool)})
    words = [str(value) for value, _ in points if value not in numbers or isinstance(value, bool)]
    labels = list(dict.fromkeys([*map(str, numbers), *words])) if words else []
    by_place: dict[float, list[float]] = {}
    for value, seeds in points:
        by_place.setdefault(labels.index(str(value)) if labels else value, []).extend(seeds)
    places = sorted(by_place)
    means, spreads = (np.array([measure(by_place[place]) for place in places]) for measure in (np.mean, _sd))
    axes.fill_between(places, means - spreads, means + spreads, alpha=0.2, lw=0)
    axes.plot(places, means, marker="o" if len(places) < 40 else "", ms=3)
    dots = np.array([(place, value) for place in places for value in by_place[place]])
    axes.plot(*dots.T, ".", color=COLOURS[-1], ms=2.5, alpha=0.6)
    if labels:
        axes.set_xticks(range(len(labels)), [_short(label) for label in labels])
    axes.set(xlabel=key, ylabel=metric)


def _sd(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1)) if len(values) > 1 else 0.0


def lines(axes: Axes, series: Mapping[str, tuple[Any, Any]], x: str, y: str) -> None:
    handles = [
        axes.plot(*points, lw=1.4, ls=["-", "--", ":"][index // len(COLOURS) % 3])[0]
        for index, points in enumerate(series.values())
    ]
    if all(float(value).is_integer() for points in series.values() for value in points[0]):
        axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.set(xlabel=x, ylabel=y)
    legend(axes, handles, list(series))


def stopped_curves(axes: Axes, kinds: Mapping[str, Sequence[np.ndarray]], x: str, y: str) -> None:
    """Each curve is [2, point], and has a dot at its end. Later kinds lie on top. Far outliers are cut off."""
    handles = {}
    for (kind, curves), colour in zip(kinds.items(), ["#aaaaaa", *COLOURS], strict=False):
        for curve in curves:
            (handles[kind],) = axes.plot(*curve, color=colour, lw=0.9, marker="o", ms=2.5, markevery=[-1])
    values = np.concatenate([curve[1] for curves in kinds.values() for curve in curves])
    low, high = np.quantile(values, [0.05, 0.95])
    if high > low:
        axes.set_ylim(max(axes.get_ylim()[0], 3 * low - 2 * high), min(axes.get_ylim()[1], 3 * high - 2 * low))
    axes.set(xlabel=x, ylabel=y)
    legend(axes, list(handles.values()), list(handles))


class Band(NamedTuple):
    steps: np.ndarray
    mean: np.ndarray
    sd: np.ndarray


def bands(axes: Axes, bands: Mapping[str, Band], order: Sequence[str], x: str, y: str) -> None:
    """An arm's look follows from its place in `order`, so it is the same in every figure."""
    handles = []
    for arm, (steps, mean, sd) in bands.items():
        turn, place = divmod(order.index(arm), len(COLOURS))
        axes.fill_between(steps, mean - sd, mean + sd, color=COLOURS[place], alpha=0.18, lw=0)
        handles += axes.plot(steps, mean, color=COLOURS[place], lw=1.3, ls=["-", "--", ":"][turn % 3])
    axes.xaxis.get_major_locator().set_params(integer=True, nbins=5)  # type: ignore[call-arg]
    axes.set(xlabel=x, ylabel=y)
    legend(axes, handles, list(bands))


class Mark(NamedTuple):
    """A configuration of a search: its `value` along the x axis, and its estimate with half of that one's interval."""

    value: Any
    score: float
    half: float
    stands_out: bool
    is_chosen: bool


def _draw_marks(axes: Axes, places: np.ndarray, marks: Sequence[Mark], names: tuple[str, str]) -> dict[str, Any]:
    """`names` are for those that stand out, and for the others. Returns what a legend needs."""
    scores, halves, stand_out, chosen = map(np.array, list(zip(*marks, strict=True))[1:])
    looks: dict[str, tuple[np.ndarray, dict[str, Any]]] = {
        "chosen": (chosen, {"marker": "*", "s": 90, "color": COLOURS[1], "zorder": 4}),
        names[0]: (stand_out & ~chosen, {"s": 20, "color": COLOURS[0], "zorder": 3}),
        names[1]: (~stand_out & ~chosen, {"s": 20, "facecolors": "white", "edgecolors": COLOURS[0], "zorder": 2}),
    }
    axes.vlines(places, scores - halves, scores + halves, color="#bbbbbb", lw=0.7, zorder=1)
    return {name: axes.scatter(places[own], scores[own], **look) for name, (own, look) in looks.items() if own.any()}


def scores_by_setting(
    axes: Axes,
    marks: Sequence[Mark],
    unscored: Mapping[str, Sequence[Any]],
    listed: Sequence[Any],
    log: bool,
    sign: int,
    x: str,
    y: str,
) -> None:
    """`listed` are a list's values, which stand evenly apart.

    The values of the `unscored` configurations, by their outcome, and of those far the worst, are drawn at the edge.
    """
    jitter = np.random.default_rng(0)

    def places_of(values: Sequence[Any]) -> np.ndarray:
        if not listed:
            return np.array(values, dtype=float)
        return np.array([listed.index(value) for value in values]) + jitter.uniform(-0.15, 0.15, len(values))

    scores = sign * np.array([one.score for one in marks])
    edge = np.quantile(scores, 0.25) - 3 * (scores.max() - np.quantile(scores, 0.25))
    is_off = [not one.is_chosen and sign * one.score < edge < scores.max() for one in marks]
    shown = [one for one, off in zip(marks, is_off, strict=True) if not off]
    drawn = _draw_marks(axes, places_of([one.value for one in shown]), shown, ("all seeds", "fewer seeds"))
    at_the_edge = {"off the scale": [one.value for one in itertools.compress(marks, is_off)], **unscored}
    axes.margins(y=0.14)
    for name, values in at_the_edge.items():
        if values:
            heights, look = [0.04 if sign > 0 else 0.96] * len(values), EDGE_LOOKS[name]
            (drawn[name],) = axes.plot(
                places_of(values), heights, ls="", ms=5, transform=axes.get_xaxis_transform(), **look
            )
    if listed:
        axes.set_xticks(range(len(listed)), [_short(str(value)) for value in listed], rotation=45 * (len(listed) > 7))
        axes.set_xlim(-0.5, len(listed) - 0.5)
    elif log:
        _use_a_log_scale(axes, places_of([*(one.value for one in shown), *itertools.chain(*at_the_edge.values())]))
    axes.set(xlabel=x, ylabel=y)
    legend(axes, list(drawn.values()), list(drawn))


def score_and_cost(axes: Axes, marks: Sequence[Mark], limits: Sequence[float], x: str, y: str) -> None:
    places = np.array([one.value for one in marks])
    drawn = _draw_marks(axes, places, marks, ("on the Pareto front", "others"))
    for limit in limits:
        drawn["limit"] = axes.axvline(limit, color=COLOURS[-1], lw=1, ls="--")
    if 0 < 100 * min([*places, *limits]) < places.max():
        _use_a_log_scale(axes, np.append(places, limits))
    axes.set(xlabel=x, ylabel=y)
    legend(axes, list(drawn.values()), list(drawn))


def confusion_matrix(axes: Axes, names: Sequence[str], shares: np.ndarray) -> None:
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1)
    places, labels = np.arange(len(names)) + 0.5, [name if len(name) <= 20 else f"{name[:19]}…" for name in names]
    axes.set_xticks(places, labels, rotation=45, ha="right", rotation_mode="anchor", fontsize=7)
    axes.set_yticks(places, labels, fontsize=7)
    axes.set(xlabel="predicted", ylabel="true", ylim=(len(names), 0))
    for row, column in np.argwhere(shares >= 0.005):
        share = shares[row, column]
        colour = "white" if share > 0.55 else "black"
        axes.text(places[column], places[row], f"{100 * share:.0f}", ha="center", va="center", size=6, color=colour)
