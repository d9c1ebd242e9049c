"""A bundle's sweep and its runs."""

import itertools
from collections.abc import Callable
from pathlib import Path

from protosweep.search_spaces.space import size
from protosweep.spec import Spec
from protosweep.spec.metric_names import LOWER
from protosweep.spec.nesting import ABSENT, value_at
from protosweep.spec.spaces import flattened, read_domain
from protosweep.spec.tested import has_space
from protosweep.spec.yaml_reader import MAX_BYTES, parse_yaml
from protosweep.store.upgrade.sweeps import Fields, sweep
from protosweep.system.files import digest, read_user_json, read_user_text

NO_OUTPUTS = "the bundle holds no scores for each image, so the verdicts count only the seeds"


def bundle(manifest: Fields, file: Callable[[str], Path]) -> tuple[Fields, list[Fields]]:
    """What its `sweep.json` and its `runs.json` would hold today. `file` finds one of its files by name."""
    runs = [run for run in read_user_json(file("runs.json")) if run["state"] != "skipped"]
    if manifest["format"] > 1:
        fields = read_user_json(file("sweep.json"))
    else:
        spec = parse_yaml(read_user_text(file("spec.yaml"), MAX_BYTES), "the bundle's spec")
        fields = _sweep_of_format_1(spec, runs, manifest["metrics"])
        for run in runs:
            if run["phase"] != "search" and run["state"] == "done" and "backbone" in run["inputs"]:
                run["marks"] = [*run.get("marks", []), NO_OUTPUTS]
    by_id = {run["id"]: run for run in sorted(runs, key=lambda run: run["phase"] != "search")}
    upgraded, configurations = sweep(fields["manifest"], fields["configurations"], by_id.get)
    return fields | {"manifest": upgraded, "configurations": configurations}, runs


def _sweep_of_format_1(written: Fields, runs: list[Fields], metrics: list[str]) -> Fields:
    """A bundle of format 1 has no `sweep.json`, so that is worked out from its spec and its runs.

    `metrics` are those of its table, and then its search's.
    """
    spec, by_arm = Spec.model_validate(written), {run["arm"]: run for run in runs}
    arms: list[tuple[str, str, Fields]] = []  # each one's data set, label and overrides, in the order of their keys
    if spec.compare:
        pairs = itertools.product(spec.compare.datasets or [""], spec.compare.arms.items())
        arms = [(dataset, label, overrides) for dataset, (label, overrides) in pairs]
    elif spec.confirm:
        arms = [("", "", {}), ("", "baseline", spec.confirm.baseline or {})]
    baseline = (spec.compare.baseline or arms[0][1]) if spec.compare else "baseline"
    tuned = {}
    for (dataset, label, overrides), method in itertools.product(arms, {run["method"] for run in runs}):
        tag = digest([dataset, label, method])[:8]
        if has_space(overrides) and (trials := sum(key.startswith(f"search-{tag}-") for key in by_arm)):
            space = {key: read_domain(key, domain) for key, domain in flattened(overrides["space"]).items()}
            tuned[tag] = {"tag": tag, "label": label, "dataset": dataset, "space": space, "trials": trials}
    tags = {(search["dataset"], search["label"]): tag for tag, search in tuned.items()}

    configurations = []
    for key, first in by_arm.items():
        own = {str(run["seed"]): run for run in runs if run["arm"] == key}
        steps, seeds = key.split("-"), spec.search.seeds
        if first["phase"] == "search":
            tag, is_baseline = steps[1] if len(steps) > 2 else "", False
            dataset = tuned[tag]["dataset"] if tag else ""
        else:
            dataset, label, _ = arms[int(steps[1])]
            tag, is_baseline = tags.get((dataset, label), ""), label == baseline
            seeds = spec.tested.seed_list if spec.tested and not spec.tested.is_auto else list(map(int, own))
        space = tuned[tag]["space"] if tag else spec.space
        states = [run["state"] for run in own.values()]
        lost_a_race = first["phase"] == "search" and len(own) < len(seeds) and "failed" not in states
        configurations.append(
            {
                **{name: first[name] for name in ("phase", "label", "method", "params")},
                "key": key,
                "values": {name: value for name in space if (value := value_at(first["params"], name)) is not ABSENT},
                "runs": {str(seed): own[str(seed)]["id"] if str(seed) in own else f"{key} {seed}" for seed in seeds},
                "dataset": dataset,
                "baseline": is_baseline,
                "pruned": lost_a_race or "pruned" in states,
                "search": tag,
            }
        )
    *shown, metric = metrics
    fields = {
        "spec": written | {"metrics": shown},
        "identity": {},
        "folders": [],
        "metric": metric,
        "mode": "min" if spec.directions(metric).sign(metric) == LOWER else "max",
        "trials": int(min(spec.trials, size(spec.space))),
        "tuned": list(tuned.values()),
        "sequential": bool(spec.tested and spec.tested.is_auto),
        "headline": [],
        "banks": [],
    }
    return {"manifest": fields, "configurations": configurations}
