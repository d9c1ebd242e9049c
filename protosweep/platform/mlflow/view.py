"""What a person sees first in MLflow: the table of runs, which of them was chosen, and where the report is."""

import json
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from protosweep.analysis.sweep_runs import SweepRuns
from protosweep.platform.mlflow.desired import (
    ESTIMATE,
    LABEL_SUFFIX,
    estimate_metrics,
    first_seed_name,
    mean_name,
    mixed_settings,
)
from protosweep.platform.mlflow.places import name_for
from protosweep.spec import Spec
from protosweep.store import Configuration

VIEW, SEEDS_VIEW = "protosweep", "protosweep-seeds"
VIEW_TAG, SEEDS_VIEW_TAG = (f"mlflow.sharedViewState.{name}" for name in (VIEW, SEEDS_VIEW))
MAX_COLUMNS = 8  # of settings, and of metrics
PHASES = {
    "search": "The search tried this configuration. Its estimate was used to choose, so the best one is flattered.",
    "confirm": "This configuration was run afresh, after the search. Its {}means are the ones to report.",
    "compare": "This is an arm of the comparison. Its {}means are the ones to report.",
}


def runs_page(experiment: str, view: str = VIEW) -> str:
    return f"#/experiments/{experiment}/runs?viewStateShareKey={view}&workflowType=machine_learning"


def report_link(experiment: str, run_id: str) -> str:
    return f"[Open the report](#/experiments/{experiment}/runs/{run_id}/artifacts/report/report.html)"


def experiment_description(experiment: str, report: str) -> str:
    tables = f"[configurations]({runs_page(experiment)}) or of [seeds]({runs_page(experiment, SEEDS_VIEW)})"
    return f"{report}{' for the verdict. ' if report else ''}Open the table of {tables}."


def description(configuration: Configuration, tags: Mapping[str, str], report: str, spec: Spec) -> str:
    state = tags["state"]
    if state == "done":
        text = PHASES[configuration.phase].format("" if spec.splits else "test ")
    elif state == "raced":
        text = f"The search tried this configuration. {tags['reason']}"
    else:
        reason = " See the tag `reason`." if state == "failed" else f" {tags['reason']}"
        text = f"This configuration has nothing to report: its state is {state}.{reason}"
    return f"{text} {report}".strip()


def model_snippet(uri: str, run_id: str) -> str:
    lines = [
        "import mlflow",
        f"mlflow.set_tracking_uri({uri!r})",
        f"model = mlflow.pyfunc.load_model('runs:/{run_id}/model')",
    ]
    return "\n\nTo load its model:\n\n" + "\n".join(f"    {line}" for line in lines)


class Standings:
    """What follows from the whole sweep, by each configuration's key. Without `results`, nothing is known yet."""

    def __init__(self, results: SweepRuns | None) -> None:
        searches = results.searches if results else []
        self._choices, self._places = (_choices(results), _places(results)) if results else ({}, {})
        self._front = {one.configuration.key for search in searches for one in search.front}
        self.estimates = {
            key: estimate_metrics(search, one) for search in searches for key, one in search.standings.items()
        }

    def tags_of(self, key: str) -> dict[str, str]:
        front = "on the front" if key in self._front else ""
        return {"choice": self._choices.get(key, ""), "place": self._places.get(key, ""), "front": front}


def _choices(results: SweepRuns) -> dict[str, str]:
    """What the report says of a configuration, by its key."""
    said: dict[str, str] = {}
    for search in results.searches:
        said |= {key: search.remark_on(standing) for key, standing in search.standings.items()}
        if search.leader and search.tied:
            said[search.leader.configuration.key] += f", tied with {len(search.tied)}"
    for one in results.final:
        if one.baseline:
            said[one.key] = "baseline"
        elif one.phase == "confirm" or one.search:
            said[one.key] = "chosen, on fresh seeds"
    return said


def _places(results: SweepRuns) -> dict[str, str]:
    """Each configuration's row, as text that sorts: the tested ones, then each search with its choice first."""
    ordered = list(results.final)
    if results.sweep.spec.compare and results.metrics:
        metric, datasets = results.headline_metrics[0], [one.dataset for one in ordered]
        scored = [one for one in ordered if results.values(one, metric)]
        best = sorted(scored, key=lambda one: -results.directions.sign(metric) * fmean(results.values(one, metric)))
        ordered = sorted(best, key=lambda one: datasets.index(one.dataset)) + ordered
    for search in results.searches:
        ordered += [*filter(None, [search.choice]), *(one.configuration for one in search.scored), *search.tried]
    ordered += results.searched
    return {key: f"{place:06d}" for place, key in enumerate(dict.fromkeys(one.key for one in ordered), 1)}


def column_width(name: str) -> int:
    """In pixels, with room for the header."""
    return min(max(34 + 7 * len(name), 90), 260)


def _view(shown: str, columns: list[tuple[str, str]], order: tuple[str, bool] | None) -> str:
    """In the form in which MLflow saves a view. `shown` is its filter. `order` is a column, and whether it rises."""
    widths = {f"{group}.`{name_for(name)}`": column_width(name) for group, name in columns}
    view: dict[str, Any] = {
        "searchFilter": shown,
        "selectedColumns": list(widths),
        "columnOrder": list(widths),
        "columnWidths": widths | {"tags.`choice`": 170, "tags.`reason`": 400, "attributes.`Run Name`": 210},
    }
    if order:
        view |= {"orderByKey": order[0], "orderByAsc": order[1]}
    return json.dumps(view)


def saved_views(results: SweepRuns, live: bool) -> dict[str, str]:
    """The tables of configurations and of seeds, by their tags. Places are given only when a sweep stops."""
    sweep = results.sweep
    searched = results.sweep.objectives if sweep.manifest.searches else []
    tested = results.headline_metrics if results.final else []
    means = [mean_name(metric, not searched, sweep.spec) for metric in tested]
    estimates = [ESTIMATE + metric for metric in searched]
    # A search has estimates only once it stops. Until then, its first seed ranks it, or else its mean.
    firsts = [first_seed_name(metric) for metric in searched if sweep.spec.search.buys_seeds]
    firsts = firsts or [mean_name(metric, True, sweep.spec) for metric in searched]
    leading = [*means[:1], *(firsts if live else estimates), *means[1:]][:MAX_COLUMNS]
    settings = list(dict.fromkeys(key for search in sweep.manifest.searches for key in search.space))[:MAX_COLUMNS]
    settings += [key + LABEL_SUFFIX for key in settings if key in mixed_settings(sweep)]
    tags = ["state", "phase"]
    if any(one.dataset for one in sweep.configurations.values()):
        tags += ["dataset", "arm"]
    rest = [*(("tags", name) for name in tags), *(("params", key) for key in [*settings, "method"]), ("tags", "reason")]
    spreads = [name.removesuffix("_mean") + "_sd" for name in means[:MAX_COLUMNS]]
    if estimates and not live and len(sweep.spec.search.seeds) > 1:
        spreads += [f"{estimates[0]}_low", f"{estimates[0]}_high"]
    columns = [("metrics", name) for name in [*leading, *spreads, "seeds"]] + rest
    # Beside MLflow's own panels, a laptop's screen has room for two columns.
    if len(searched) > 1:
        columns.insert(min(len(leading), 2), ("tags", "front"))
    columns.insert(min(len(leading), 2), ("tags", "choice"))
    order: tuple[str, bool] | None = "tags.`place`", True
    if live:
        order = (f"metrics.`{name_for(firsts[0])}`", results.sign < 0) if searched else None
    of_seeds = [("metrics", name) for name in dict.fromkeys([*tested[:MAX_COLUMNS], *searched])] + rest
    # Once there is a table, only its own seeds: a mean over a group of them is then the report's.
    seeds = "tags.kind = 'seed'" + (" and tags.in_table = 'True'" if results.final and not live else "")
    by_phase = "tags.`phase`", True  # in the order of time, MLflow would fold the seeds into their parents
    return {
        VIEW_TAG: _view("tags.kind = 'configuration'", columns, order),
        SEEDS_VIEW_TAG: _view(seeds, of_seeds, by_phase),
    }
