"""A sweep's manifest and its configurations."""

import statistics
from collections.abc import Callable
from typing import Any

from protosweep.spec import Spec
from protosweep.spec.metric_names import HIGHER, LOWER, SIGN_WORDS, words_of

Fields = dict[str, Any]
RecordOf = Callable[[str], Fields | None]

FORMAT = 3
# A manifest of c4f96b5 names no reports. Each of these passes over the runs of other methods.
REPORTS = [
    "protosweep.trainables.compositional.report:REPORTING",
    "protosweep.trainables.compositional.lgpro.report:REPORTING",
    "protosweep.trainables.classification.report:REPORTING",
]
WITHOUT_RANDOMNESS = ("clip", "clip-ensemble", "cupl")
# The defaults that have changed since format 1.
_AS_LGPRO = {"lr": 1e-4, "weight_decay": 5e-5, "epochs": 15, "batch_size": 64, "token_dropout": 0.3}
EARLIER_SETTINGS = {"coop czsl-1": _AS_LGPRO, "csp czsl-1": _AS_LGPRO}
EARLIER_SPACES = {
    "coop": {"lr": {"low": 1e-4, "high": 3e-2, "log": True}, "weight_decay": {"low": 1e-6, "high": 1e-3, "log": True}}
}
CGBC_STUDIES = ("cgbc-main", "cgbc-ablations", "cgbc-baselines")
EARLIER_DEMO = [
    "compare=null",
    "params.lr=5e-4",
    "space={gamma: {low: 0.01, high: 2, log: true}, n: [8, 16], temperature: [0.7, 1.0], k: [2, 3, 5, adaptive]}",
    "confirm={seeds: [100, 101, 102, 103, 104], baseline: {method: cluspro}}",
]


def sweep(stored: Fields | None, listed: list[Fields], record_of: RecordOf) -> tuple[Fields | None, list[Fields]]:
    """The manifest and the configurations. Those of today's format come back as the same objects."""
    if stored is None:
        return None, [_configuration(one, "unknown", "") for one in listed]
    if "format" in stored:
        return stored, listed
    spec, is_format_1 = Spec.model_validate(stored["spec"]), stored.get("began_in_format_1", "snapshots" not in stored)
    sampler = spec.search.sampler
    proposer = sampler if sampler != "auto" else "tpe" if is_format_1 else "gp and tpe"
    chosen_by = "estimate" if spec.search.buys_seeds and not is_format_1 else "mean"
    configurations = [_configuration(one, proposer, chosen_by) for one in listed]

    fields: Fields = {"tuned": [], "never_active": [], "kept": {}} | stored | {"format": FORMAT}
    if fields.get("reports") is None:
        fields["reports"] = REPORTS
    mode = stored.get("mode") or stored["identity"].get("search.mode")
    fields["objective"] = {"metric": stored["metric"], "sign": LOWER if mode == "min" else HIGHER}
    own = {"tag": "", "label": "", "dataset": "", "space": spec.space, "trials": stored["trials"]}
    fields["searches"] = ([] if spec.compare else [own | {"repeat": spec.repeats[0]}]) + fields["tuned"]
    fields["identity"] = _identity(fields, spec, configurations)
    if is_format_1:
        fields["kept"] = _kept(spec, configurations, record_of)
        searched = [one for one in configurations if one["phase"] == "search" and one["state"] != "outside the space"]
        for search in fields["searches"]:
            tried = [one for one in searched if one["search"] == search["tag"]]
            _mark_the_choice(tried, search["trials"], fields["objective"], record_of)
    studies = fields["kept"].get("studies", {})
    if str(spec.params.get("data")).endswith("protosweep-demo"):
        studies = studies | {"demo": [*EARLIER_DEMO, *studies.get("demo", [])]}
    if spec.method == "cgbc":
        studies = {name: ["compare.arms.clip-ensemble.templates=null"] for name in CGBC_STUDIES}
    fields["kept"] = fields["kept"] | {"whole_runs": True, "studies": studies}
    if spec.command and spec.confirm and configurations:  # its rows were named after the script
        names = [one["method"] for one in configurations if one["phase"] == "search" and not one["search"]]
        fields["kept"] = fields["kept"] | {"row_name": "".join(names[:1])}
    return fields, configurations


def _configuration(fields: Fields, proposer: str, chosen_by: str) -> Fields:
    """Four flags became one state, and a search's choice is no longer called a winner."""
    if "state" in fields:
        return fields
    flags = {"outside": "outside the space", "superseded": "superseded", "chosen": "chosen", "pruned": "set aside"}
    state = next((state for flag, state in flags.items() if fields.get(flag)), "open")
    fields = {"search": ""} | fields | {"state": state, "chosen_by": chosen_by if state == "chosen" else ""}
    if fields["phase"] == "search":
        fields["proposer"] = proposer
    if fields["phase"] == "confirm":
        fields["label"] = fields["label"].replace(" (winner)", " (tuned)")
    if fields["method"] in WITHOUT_RANDOMNESS:
        fields["ignores_seed"] = True
    return fields


def _mark_the_choice(tried: list[Fields], trials: int, objective: Fields, record_of: RecordOf) -> None:
    """A search of format 1 stored none. If it has finished, it chose the best mean of those with every seed."""
    if len(tried) < trials or any(one["state"] == "chosen" for one in tried):
        return
    means, metric, sign = {}, objective["metric"], objective["sign"]
    for place, configuration in enumerate(tried):
        records = [record_of(run_id) or {"state": "waiting"} for run_id in configuration["runs"].values()]
        if configuration["state"] == "set aside":
            continue
        if any(record["state"] not in ("done", "failed") for record in records):
            return
        if all(record["state"] == "done" and metric in record["metrics"] for record in records):
            means[place] = sign * statistics.fmean(record["metrics"][metric] for record in records)
    if means:
        tried[max(means, key=means.__getitem__)] |= {"state": "chosen", "chosen_by": "mean"}


def _identity(manifest: Fields, spec: Spec, configurations: list[Fields]) -> Fields:
    """The space has left it, the default sampler is no longer called TPE, and `precision: fp32` always counts."""
    identity = {key: value for key, value in manifest["identity"].items() if not key.startswith("space.")}
    identity |= {key: spec.search.sampler for key in identity if key.endswith("search.sampler")}
    tuned_arms = {one["tag"]: one["label"] for one in manifest["tuned"]}
    for one in configurations:
        label, dataset, given = str(tuned_arms.get(one["search"], one["label"])), one.get("dataset", ""), spec.params
        if spec.compare:
            given = given | spec.compare.datasets.get(dataset, {}) | spec.compare.arms.get(label, {})
        elif one.get("baseline") or one["search"]:
            continue  # only the spec's own method is in the identity
        if ignored_its_precision(one["params"]) and (given | one["params"]).get("precision") == "fp32":
            prefix = f"[{f'{dataset} {label}'.strip()}] " if spec.compare else ""
            identity[f"{prefix}params.precision"] = "fp32"
    return identity


def ignored_its_precision(params: Fields) -> bool:
    """The compositional methods of c4f96b5 computed in fp32, unless they tuned the backbone."""
    return "curve" in params and "open_world" in params and params.get("tuning") != "full"


def _kept(spec: Spec, configurations: list[Fields], record_of: RecordOf) -> Fields:
    """What a sweep of format 1 needs of that time's defaults."""
    records = filter(None, (record_of(run_id) for one in configurations for run_id in one["runs"].values()))
    metrics = {name for one in records for part in ("metrics", "test_metrics") for name in one.get(part) or ()}
    kept: Fields = {"signs": {metric: _assumed_direction(metric) for metric in sorted({*metrics, *spec.metrics})}}
    if {spec.method, *(one["method"] for one in configurations)} & {"coop", "csp"}:
        kept |= {"settings": EARLIER_SETTINGS, "spaces": EARLIER_SPACES}
    if spec.method == "lgpro":
        recipe = ["schedule=null", "keep=null", *(["search.sampler=tpe"] if spec.search.sampler == "tpe" else [])]
        kept["studies"] = {"lgpro-search": recipe, "demo": [*recipe, "search.trials=6", "search.race=false"]}
    return kept


def _assumed_direction(metric: str) -> int:
    """Format 1 gave every name one: that of its last word which it knew, and else higher."""
    words, known = words_of(metric), SIGN_WORDS | dict.fromkeys(["entropy", "regret", "time", "cost"], LOWER)
    signs = [known.get(word, HIGHER) for word in words if word in (*known, "correlation", "likelihood")]
    is_negated = bool(signs) and ("neg" in words or {"negative", "likelihood"} <= set(words))
    return (signs or [HIGHER])[-1] * (-1 if is_negated else 1)
