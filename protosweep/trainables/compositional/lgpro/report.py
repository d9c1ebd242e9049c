"""The prototypes in the report: their quality, their number, their drift, and a picture."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.stats import kendalltau, spearmanr

from protosweep.reports import figures
from protosweep.reports.document import Figure, Grid, Part, Term
from protosweep.reports.reporting import Reporting
from protosweep.reports.results import SweepResults
from protosweep.trainables.vision import diagnostics
from protosweep.trainables.vision.diagnostics import DIAGNOSTICS, Stored, metric_grid

ARMS_IN_ALL_PAIRS = 4
TERMS = [
    Term("n", r"\bn=\d", "The number of descriptions of each attribute and object."),
    Term(
        "k, K and K*",
        r"\bk=|\bK\b",
        "The number of prototypes, or typical features, of an attribute or object. K* is the number that the method "
        "picked for it.",
    ),
    Term("heads tuning", "heads tuning", "The image and text encoders stay fixed. Only small layers on top learn."),
    Term("t-SNE", "t-SNE", "A flat map of features, on which similar ones lie close. Longer distances mean little."),
    Term("gamma", r"\bgamma\b", "How strongly prototypes are pulled towards their anchors, which come from the text."),
    Term("temperature", r"\btemperature\b", "How freely the LLM chose its words. A higher one gives more varied text."),
    Term("intra-cluster distance", "intra-cluster", "How far an image's feature lies from its prototype, on average."),
    Term("inter-prototype distance", "inter-prototype", "How far apart the prototypes of one attribute or object lie."),
    Term("share of K clamped", "K clamped", "The words that had fewer distinct descriptions than K, and so got fewer."),
    Term("share of K at the limit", "K at the limit", "The words for which the rule found no K, and took the largest."),
    Term("cos(p, q)", r"cos\(p, q\)", "The cosine between a prototype and its anchor."),
    Term(
        "Kendall τ and Spearman ρ",
        "Kendall",
        "How well two rankings agree: 1 if they are the same, and 0 if they are unrelated.",
    ),
]
QUALITY = {
    "val/prototypes/intra": "intra-cluster distance ↓",
    "val/prototypes/inter": "inter-prototype distance ↑",
    "val/prototypes/anchor_cosine": "cos(p, q)",
    "val/prototypes/k_budget": "mean K",
    "val/prototypes/k_clamped": "share of K clamped",
    "val/prototypes/k_at_limit": "share of K at the limit",
}


def budget_histogram(axes: Axes, attrs: np.ndarray, objs: np.ndarray) -> None:
    ks = np.arange(1, max(attrs.max(), objs.max()) + 1)
    handles = [axes.bar(ks + shift, (own[:, None] == ks).sum(0), 0.4) for own, shift in ((attrs, -0.2), (objs, 0.2))]
    axes.set(xlabel="K*", ylabel="primitives", xticks=ks)
    figures.legend(axes, handles, ["attributes", "objects"])


def embedding(axes: Axes, groups: Mapping[str, np.ndarray]) -> None:
    from sklearn.manifold import TSNE

    points = np.concatenate(list(groups.values()))
    flat = TSNE(
        perplexity=min(30, (len(points) - 1) / 3),
        metric="cosine",
        init="random",
        random_state=0,
        max_iter=500,
        method="exact",
    ).fit_transform(points)
    looks: list[dict[str, Any]] = [
        {"s": 8, "color": "#999999"},
        {"s": 90, "marker": "*"},
        {"s": 40, "facecolors": "none", "edgecolors": figures.COLOURS[1]},
    ]
    parts = np.split(flat, np.cumsum([len(group) for group in groups.values()])[:-1])
    figures.legend(
        axes, [axes.scatter(*part.T, **look) for part, look in zip(parts, looks, strict=False)], list(groups)
    )
    axes.set(xticks=[], yticks=[])


def agreement(pairs: list[tuple[np.ndarray, np.ndarray]]) -> list[str]:
    """Mean Kendall τ, Spearman ρ, and the shares that match exactly and within one."""
    varied = [(a, b) for a, b in pairs if np.ptp(a) and np.ptp(b)]
    ranks = [
        f"{np.mean([test(a, b).statistic for a, b in varied]):.2f}" if varied else "–"
        for test in (kendalltau, spearmanr)
    ]
    return ranks + [f"{np.mean([np.abs(a - b) <= within for a, b in pairs]):.0%}" for within in (0, 1)]


def _budgets(arms: list[Stored]) -> Iterator[Grid | figures.Figure]:
    adaptive = [
        arm
        for arm in arms
        if isinstance(arm.configuration.params.get("k"), str) and all("budget" in one for one in arm.val)
    ]
    if not adaptive:
        return
    budgets = {arm.label: [one["budget"] for one in arm.val] for arm in adaptive}
    rows = [
        [label, "itself, other seeds", *agreement(list(itertools.combinations(own, 2)))]
        for label, own in budgets.items()
        if len(own) > 1
    ]
    first = next(iter(budgets))
    for one, other in itertools.combinations(budgets, 2):
        if one == first or len(budgets) <= ARMS_IN_ALL_PAIRS:
            rows.append([one, other, *agreement(list(zip(budgets[one], budgets[other], strict=False)))])
    if rows:
        yield Grid("Agreement of K*", ["arm", "against", "Kendall τ", "Spearman ρ", "equal", "within 1"], rows)
    arm, own = adaptive[0], np.array(budgets[first])
    order = np.argsort(-own.mean(0), kind="stable")
    shown = dict.fromkeys([*order[:4], *order[-4:]])
    words, means, least, most = arm.about["attrs"] + arm.about["objs"], own.mean(0), own.min(0), own.max(0)
    extremes = [[words[index], f"{means[index]:.1f}", f"{least[index]} to {most[index]}"] for index in shown]
    yield Grid(f"The most and the fewest prototypes, {first}", ["primitive", "mean K*", "over seeds"], extremes)
    attrs, objs = np.split(own, [len(arm.about["attrs"])], axis=1)
    paint = functools.partial(budget_histogram, attrs=attrs.ravel(), objs=objs.ravel())
    yield figures.draw("budgets", f"K* of {first}, counted over {len(own)} seed(s).", paint)


def _drift(arms: list[Stored]) -> Iterator[Figure]:
    drift = {}
    for arm in arms:
        if arm.histories[0] and "train/sal" in arm.histories[0][0]:
            means = np.mean([[row["train/sal"] for row in history] for history in arm.histories], 0)
            drift[arm.label] = np.arange(1, len(means) + 1), means
    if drift:
        paint = functools.partial(figures.lines, series=drift, x="epoch", y="1 - cos(p, q)")
        yield figures.draw("anchor-drift", "How far prototypes drift from their anchors, as a mean over seeds.", paint)


def _pictures(arms: list[Stored]) -> Iterator[figures.Figure]:
    sampled = [arm for arm in arms if "sample/features" in arm.val[0] and len(arm.val[0]["sample/features"]) > 3]
    # One arm with anchors and one without, as in the paper.
    for anchored, arm in {"sample/anchors" in arm.val[0]: arm for arm in reversed(sampled)}.items():
        outputs = arm.val[0]
        names = ["features", "prototypes", "anchors"] if anchored else ["features", "prototypes"]
        groups = {name: outputs[f"sample/{name}"] for name in names}
        caption = (
            f"t-SNE of the attribute '{arm.about['attrs'][int(outputs['sample/attr'])]}' under {arm.label}, first seed."
        )
        yield figures.draw(f"tsne-{int(anchored)}", caption, functools.partial(embedding, groups=groups))


def _diagnostics(results: SweepResults) -> Iterator[Part]:
    yield from metric_grid(results, "Prototype quality, on validation images", QUALITY)
    yield from diagnostics.for_each_dataset(
        results, "closed/truth", lambda arms: [*_budgets(arms), *_drift(arms), *_pictures(arms)]
    )


REPORTING = Reporting(
    terms=TERMS,
    sections={DIAGNOSTICS: _diagnostics},
    signs={"prototypes/intra": -1, "prototypes/inter": 1},
    diagnostics=("val/prototypes/", "train/sal"),
)
