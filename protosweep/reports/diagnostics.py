"""LGPro's diagnostics, from what finished runs stored. Nothing is trained again."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy.stats import kendalltau, spearmanr

from protosweep.files import Arrays, read_arrays
from protosweep.ledger import Entry
from protosweep.numerics.curve import Leaders, curve
from protosweep.reports import figures, stats
from protosweep.reports.document import Grid, Part
from protosweep.reports.formats import mean_and_sd
from protosweep.reports.results import SweepResults

QUALITY = {
    "val/prototypes/intra": "intra-cluster distance ↓",
    "val/prototypes/inter": "inter-prototype distance ↑",
    "val/prototypes/anchor_cosine": "cos(p, q)",
    "val/prototypes/k_budget": "mean K",
    "val/prototypes/k_clamped": "share of K clamped",
    "val/prototypes/k_at_limit": "share of K at the limit",
}
CALIBRATION = {"test/open/fpr95": "FPR at 95% TPR ↓", "test/open/ece": "ECE on unseen images ↓", "test/ece": "ECE ↓"}
FALSE_POSITIVES = 50
WORST = 8


@dataclass(eq=False)
class Stored:
    """One arm's stored outputs, a list entry a seed."""

    entry: Entry
    val: list[Arrays]
    test: list[Arrays]
    about: dict[str, Any]

    @property
    def primitives(self) -> list[str]:
        return self.about["attrs"] + self.about["objs"]


def metric_grid(results: SweepResults, title: str, columns: dict[str, str]) -> Iterator[Grid]:
    entries = results.complete(results.final)
    present = [metric for metric in columns if any(results.values(entry, metric) for entry in entries)]
    rows = [
        [
            f"{entry.dataset} {entry.label}".strip(),
            *(
                mean_and_sd(stats.summarise(found)) if (found := results.values(entry, metric)) else "–"
                for metric in present
            ),
        ]
        for entry in entries
        if any(results.values(entry, metric) for metric in present)
    ]
    if rows:
        yield Grid(title, ["arm", *(columns[metric] for metric in present)], rows)


def diagnostic_parts(results: SweepResults) -> Iterator[Part]:
    yield from metric_grid(results, "Prototype quality, on validation images", QUALITY)
    yield from metric_grid(results, "False positives and calibration", CALIBRATION)
    ledger = results.ledger
    groups = itertools.groupby(results.complete(results.final), key=lambda entry: entry.dataset)
    for index, (dataset, entries) in enumerate(groups):
        arms = []
        for entry in entries:
            runs = results.runs(entry)
            best = read_arrays(ledger.store.run_folder(runs[0].id) / "best.safetensors")
            val, test = ([ledger.outputs(run, split) for run in runs] for split in ("val", "test"))
            if best and best[1]["about"] and all(test):
                arms.append(Stored(entry, val, test, best[1]["about"]))
        compositional = [arm for arm in arms if "closed/truth" in arm.test[0]]
        parts = [
            *_budgets(compositional),
            *_stratified(compositional),
            *_errors([arm for arm in arms if arm in compositional or "predicted" in arm.test[0]]),
            *_curves(compositional, results),
            *_pictures(compositional),
        ]
        for part in parts:
            if isinstance(part, Grid):
                part.title = f"{dataset}: {part.title}" if dataset else part.title
            elif not isinstance(part, str):
                part.name, part.caption = (
                    f"{part.name}-{index}",
                    f"{dataset}: {part.caption}" if dataset else part.caption,
                )
            yield part


def leaders(outputs: Arrays, world: str) -> Leaders:
    return Leaders(**{field.name: outputs[f"{world}/{field.name}"] for field in fields(Leaders)})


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
        arm for arm in arms if isinstance(arm.entry.params.get("k"), str) and all("budget" in one for one in arm.val)
    ]
    if not adaptive:
        return
    budgets = {arm.entry.label: [one["budget"] for one in arm.val] for arm in adaptive}
    rows = [
        [label, "itself, other seeds", *agreement(list(itertools.combinations(own, 2)))]
        for label, own in budgets.items()
        if len(own) > 1
    ]
    first, *others = budgets
    rows += [[first, other, *agreement(list(zip(budgets[first], budgets[other], strict=True)))] for other in others]
    if rows:
        yield Grid("Agreement of K*", ["arm", "against", "Kendall τ", "Spearman ρ", "equal", "within 1"], rows)
    arm, own = adaptive[0], np.array(budgets[first])
    order = np.argsort(-own.mean(0), kind="stable")
    shown = dict.fromkeys([*order[:4], *order[-4:]])
    extremes = [
        [arm.primitives[index], f"{own[:, index].mean():.1f}", f"{own[:, index].min()} to {own[:, index].max()}"]
        for index in shown
    ]
    yield Grid(f"The most and the fewest prototypes, {first}", ["primitive", "mean K*", "over seeds"], extremes)
    attrs, objs = np.split(own, [len(arm.about["attrs"])], axis=1)
    paint = functools.partial(figures.budget_histogram, attrs=attrs.ravel(), objs=objs.ravel())
    yield figures.draw("budgets", f"K* of {first}, counted over {len(own)} seed(s).", paint)


def _stratified(arms: list[Stored]) -> Iterator[Grid]:
    rows = []
    for arm in arms:
        counts = []
        for outputs in arm.test:
            found = leaders(outputs, "open")
            predicted = found.predictions()
            wrong = np.flatnonzero((predicted != found.truth) & (predicted == found.unseen_pair))
            top = wrong[np.argsort(-outputs["open/confidence"][wrong])[:FALSE_POSITIVES]]
            counts.append(np.histogram(outputs["open/affinity_rank"][top], 3, (0, 1))[0])
        rows.append([arm.entry.label, *(f"{count:.1f}" for count in np.mean(counts, 0))])
    if rows:
        title = (
            f"The {FALSE_POSITIVES} most confident false unseen pairs, by how alike their two words are (thirds "
            "of all pairs)"
        )
        yield Grid(title, ["arm", "distant", "middling", "close"], rows)


def _errors(arms: list[Stored]) -> Iterator[Grid]:
    rates: dict[str, list[float]] = {}
    for arm in arms[:WORST]:
        if "predicted" in arm.test[0]:
            truth, predicted = arm.test[0]["truth"], np.array([one["predicted"] for one in arm.test])
            kinds = [
                (
                    "class",
                    [
                        f"{word} ({key})" if key != word else word
                        for key, word in zip(arm.about["classes"], arm.about["words"], strict=True)
                    ],
                    truth,
                    predicted,
                )
            ]
        else:
            attrs, objs = arm.about["tested"]
            truths = np.divmod(arm.test[0]["closed/truth"], len(objs))
            guesses = np.divmod(np.array([leaders(one, "closed").predictions() for one in arm.test]), len(objs))
            kinds = [("attribute", attrs, truths[0], guesses[0]), ("object", objs, truths[1], guesses[1])]
        for kind, names, truth, predicted in kinds:
            wrong, counts = np.bincount(truth, (predicted != truth).mean(0)), np.bincount(truth)
            for label in np.flatnonzero(counts):
                rates.setdefault(f"{kind} {names[label]}, {counts[label]} images", []).append(
                    wrong[label] / counts[label]
                )
    worst = sorted(rates, key=lambda name: -np.mean(rates[name]))[:WORST]
    if worst:
        rows = [[name, *(f"{rate:.0%}" for rate in rates[name])] for name in worst]
        yield Grid(
            "The highest test error rates (closed world, no bias)",
            ["label", *(arm.entry.label for arm in arms[:WORST])],
            rows,
        )


def _curves(arms: list[Stored], results: SweepResults) -> Iterator[figures.Figure]:
    for world in ("closed", "open") if arms else ():
        series = {
            arm.entry.label: tuple(100 * part for part in curve(leaders(arm.test[0], world), exact=True)[::-1])
            for arm in arms
        }
        paint = functools.partial(figures.lines, series=series, x="unseen accuracy", y="seen accuracy")
        yield figures.draw(
            f"seen-unseen-{world}", f"The exact seen-unseen curve of each arm's first seed, {world} world.", paint
        )
    drift = {}
    for arm in arms:
        histories = [run.record.history for run in results.runs(arm.entry) if run.record]
        if histories[0] and "train/sal" in histories[0][0]:
            means = np.mean([[row["train/sal"] for row in history] for history in histories], 0)
            drift[arm.entry.label] = np.arange(1, len(means) + 1), means
    if drift:
        paint_drift = functools.partial(figures.lines, series=drift, x="epoch", y="1 - cos(p, q)")
        yield figures.draw(
            "anchor-drift", "How far prototypes drift from their anchors, as a mean over seeds.", paint_drift
        )


def _pictures(arms: list[Stored]) -> Iterator[figures.Figure]:
    sampled = [arm for arm in arms if "sample/features" in arm.val[0] and len(arm.val[0]["sample/features"]) > 3]
    # One arm with anchors and one without, as in the paper.
    for anchored, arm in {"sample/anchors" in arm.val[0]: arm for arm in reversed(sampled)}.items():
        outputs = arm.val[0]
        groups = {name: outputs[f"sample/{name}"] for name in ("features", "prototypes", "anchors")[: 2 + anchored]}
        caption = (
            f"t-SNE of the attribute '{arm.about['attrs'][int(outputs['sample/attr'])]}' under {arm.entry.label}, "
            "first seed."
        )
        yield figures.draw(f"tsne-{int(anchored)}", caption, functools.partial(figures.embedding, groups=groups))
