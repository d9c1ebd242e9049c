"""Published figures beside measured ones, every setting that differs, and a verdict on each claim."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from protosweep.analysis.numbers import interval_text, mean_and_sd, number, p_value
from protosweep.analysis.sweep_runs import by_dataset
from protosweep.reports.document import Grid, Part
from protosweep.reports.reporting import Reporting
from protosweep.reports.results import SweepResults
from protosweep.search_spaces import FOLDER
from protosweep.statistics import stats
from protosweep.statistics.comparison import Test, correct
from protosweep.store import Configuration
from protosweep.trainables.core.places import TEXT_KEYS

RULING = {"better": "holds", "worse": "contradicted", "untested": "untested"}


@functools.cache
def published_tables() -> dict[str, Any]:
    """By study. Each has its paper's `settings`, then `figures` by data set and arm, in the order of `metrics`."""
    papers = [yaml.safe_load(path.read_text(encoding="utf-8")) for path in sorted(FOLDER.glob("published/*.yaml"))]
    return {
        name: {"paper": paper["paper"], "settings": paper["settings"], **table}
        for paper in papers
        for name, table in paper["tables"].items()
    }


def _tested_on(configuration: Configuration) -> str:
    return Path(str(configuration.params.get("test_data") or configuration.params.get("data"))).name


def _counterpart(configurations: list[Configuration], table: dict[str, Any]) -> str:
    """The published data set that these runs are on, or failing that the table's first."""
    names = configurations[0].dataset, _tested_on(configurations[0])
    matches = [known for known in table["figures"] if any(f"{name}-".startswith(f"{known}-") for name in names)]
    return max(matches, key=len, default=next(iter(table["figures"])))


def published_parts(results: SweepResults) -> Iterator[Part]:
    table, groups = (
        published_tables().get(results.sweep.spec.published or ""),
        by_dataset(results.complete(results.final)),
    )
    if table is None or not groups:
        return
    yield f"Figures marked quoted are from {table['paper']}, {table['source']}. They were not measured here."
    yield from _claims(results, table)
    for group in groups.values():
        name, own = _counterpart(group, table), _tested_on(group[0])
        quoted, rows = table["figures"][name], []
        for label in dict.fromkeys([*(one.label for one in group), *quoted]):
            for configuration in (one for one in group if one.label == label):
                found = [results.values(configuration, metric) for metric in table["metrics"]]
                rows.append([label, "measured", *(mean_and_sd(stats.summarise(one)) if one else "–" for one in found)])
            if label in quoted:
                rows.append([label, "quoted", *("–" if value is None else str(value) for value in quoted[label])])
        if metrics := [metric.removeprefix("test/") for metric in table["metrics"]]:
            yield Grid(f"Measured on {own}; quoted for {name}", ["arm", "source", *metrics], rows)
        other_data = [["data", name, own]] if own != name else []
        if differences := [*other_data, *_other_settings(group, table["settings"])]:
            yield Grid("Settings that differ", ["setting", "published", "here"], differences)
    yield from table.get("notes", [])


def _other_settings(group: list[Configuration], published: dict[str, Any]) -> Iterator[list[str]]:
    for key, value in published.items():
        used = {str(one.params[key]) for one in group if key in one.params and key not in one.values}
        yield from ([key, str(value), other] for other in sorted(used - {str(value)}))
    for key in TEXT_KEYS:
        if paths := [one.params[key] for one in group if one.params.get(key)]:
            yield [key, "an LLM's text", Path(paths[0]).name]
    if (seeds := max(len(one.runs) for one in group)) != 3:
        yield ["seeds", "3", str(seeds)]


def _claimed_gain(table: dict[str, Any], dataset: str, arm: str, other: str, metric: str) -> float | None:
    """None where the paper gives no figures for both arms."""
    quoted = table["figures"][dataset]
    if metric not in table["metrics"] or arm not in quoted or other not in quoted:
        return None
    one, two = (quoted[label][table["metrics"].index(metric)] for label in (arm, other))
    return None if one is None or two is None else one - two


def ruling(test: Test, sign: int, claimed: float | None) -> str:
    if claimed is not None and test.p_holm is not None:
        largest = sign * test.difference.delta + test.half_width(test.level, for_closeness=True)
        if sign * claimed > largest:
            return "ruled out here"
    return RULING.get(test.outcome(sign), "not shown")


def _claims(results: SweepResults, table: dict[str, Any]) -> Iterator[Part]:
    claims = table.get("claims", [])
    found = results.cells(list(dict.fromkeys(claim[3] for claim in claims)))
    cells = {(cell.dataset, cell.metric, cell.method): cell for cell in found if cell.complete}
    tested = [
        (claim, dataset, Test.of(cells[dataset, claim[3], claim[1]], cells[dataset, claim[3], claim[2]], results.rule))
        for claim in claims
        for dataset in dict.fromkeys(key[0] for key in cells)
        if all((dataset, claim[3], arm) in cells for arm in claim[1:3])
    ]
    correct([test for _, _, test in tested])
    rows = []
    for (text, arm, other, metric), dataset, test in tested:
        counterpart = _counterpart([one for one in results.final if one.dataset == dataset], table)
        claimed = _claimed_gain(table, counterpart, arm, other, metric)
        rows.append(
            [
                f"{text} ({dataset})" if dataset else text,
                ruling(test, results.directions.sign(metric), claimed),
                f"{arm} − {other}, {metric}",
                number(claimed, signed=True),
                number(test.difference.delta, signed=True),
                interval_text(test.bounds),
                p_value(test.p_holm),
                "seeds and examples" if test.examples else "seeds only, on this test set",
            ]
        )
    rows += [[claim[0], "not run", *[""] * 6] for claim in claims if all(claim is not one for one, _, _ in tested)]
    if rows:
        header = ["claim", "verdict", "test", "claimed Δ", "Δ", "corrected interval", "corrected p", "noise counted"]
        yield Grid("The paper's claims, under the settings used here", header, rows, {(r, 1) for r in range(len(rows))})


REPORTING = Reporting(sections={"Published against measured": published_parts})
