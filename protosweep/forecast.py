"""What a sweep would do and cost, without doing any of it."""

import statistics
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from protosweep.errors import InputError, NotFetchedError
from protosweep.ledger import Ledger
from protosweep.planning import Arm, Plan, changes
from protosweep.search_spaces.space import grid, size
from protosweep.store import Record


@dataclass
class Forecast:
    """`runs` is an upper bound under racing. `llm_calls` is for a model that follows its prompt."""

    name: str
    configurations: int = 0
    runs: int = 0
    cached: int = 0
    llm_calls: int = 0
    seconds: float | None = None
    disk_bytes: int | None = None
    based_on_runs: int = 0
    missing: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    refusal: str | None = None  # why the input is bad, as against not being fetched yet


def forecast(plan: Plan) -> Forecast:
    spec, ledger = plan.spec, Ledger(plan.store, plan.spec.name)
    result = Forecast(spec.name)

    def attempt(work: Callable[[], Any]) -> Any:
        try:
            return work()
        except InputError as error:
            result.missing += [str(error)] * (str(error) not in result.missing)
            if not isinstance(error, NotFetchedError):
                result.refusal = result.refusal or str(error)
            return None

    for arm, _, _ in plan.stages:
        for check in arm.settings.sources(plan.workspace).values():
            attempt(check)
    if not result.missing:
        calls: dict[str, int] = {}
        for job in attempt(plan.text_jobs) or []:
            bank = str(job.path(plan.store))
            calls[bank] = max(calls.get(bank, 0), job.calls_to_come(plan.store))
        result.llm_calls = sum(calls.values())
        if ledger.head and (changed := changes(ledger.head["identity"], plan.identity())):
            result.notes.append(f"'{spec.name}' exists and would be refused: {'; '.join(changed)}")

    to_train: list[Arm] = []
    for arm, seeds, known in _configurations(plan, ledger):
        result.configurations += 1
        for seed in seeds:
            job = attempt(lambda: plan.job(arm, seed, False)) if known and not result.missing else None  # noqa: B023
            result.runs += 1
            if job and job.is_met_by(plan.store.record(job.id)):
                result.cached += 1
            else:
                to_train.append(arm)
    result.notes += plan.notes()
    _estimate(plan, to_train, result)
    return result


def _configurations(plan: Plan, ledger: Ledger) -> list[tuple[Arm, list[int], bool]]:
    """Each with its seeds, and whether its settings are known before the search."""
    spec = plan.spec
    if spec.compare:
        return [(arm, spec.compare.seeds, True) for arm in plan.arms]
    trials, seeds = int(min(spec.trials, size(spec.space))), spec.search.seeds
    if spec.search.sampler == "grid" or (trials == size(spec.space) and not spec.search.race) or not spec.space:
        found = [(plan.point(values), seeds, True) for values, _ in zip(grid(spec.space), range(trials), strict=False)]
    else:
        found = []
        for entry in ledger.phase("search"):
            if entry.values.keys() == spec.space.keys():
                ran = [run.seed for run in ledger.runs(entry) if run.state == "done"]
                found.append((plan.point(entry.values), ran if entry.pruned else seeds, True))
        found += [(plan.main, seeds, False)] * (trials - len(found))
    if spec.confirm:
        winners = [entry for entry in ledger.phase("confirm") if not entry.baseline]
        known = bool(winners) and all(known for _, _, known in found) and winners[0].values.keys() == spec.space.keys()
        found.append((plan.point(winners[0].values) if known else plan.main, spec.confirm.seeds, known))
        found += [(plan.baseline, spec.confirm.seeds, True)] if plan.baseline else []
    return found


def _kind(method: str, params: dict[str, Any]) -> tuple[Any, ...]:
    """Runs of one kind cost about the same an epoch."""
    family = "lgpro" if method == "cluspro" else method
    return family, *(str(params.get(key)) for key in ("data", "backbone", "tuning", "views"))


def _estimate(plan: Plan, to_train: list[Arm], result: Forecast) -> None:
    store = plan.store
    earlier: dict[tuple[Any, ...], list[Record]] = {}
    for run_id in store.run_ids() if to_train else ():
        if (record := store.record(run_id)) and record.state == "done":
            earlier.setdefault(_kind(record.method, record.params), []).append(record)

    def epochs(params: dict[str, Any]) -> float:
        return params["epochs"] if isinstance(params.get("epochs"), int) and params["epochs"] > 0 else 1

    kinds = [(_kind(arm.method.name, params := arm.settings.active()), epochs(params)) for arm in to_train]
    if any(kind not in earlier for kind, _ in kinds):
        return
    result.seconds, result.disk_bytes = 0.0, 0
    for (kind, length), count in Counter(kinds).items():
        recent = sorted(earlier[kind], key=lambda record: record.started)[-50:]
        sizes = [sum(path.stat().st_size for path in store.run_folder(record.id).glob("[!.]*")) for record in recent]
        result.seconds += count * length * statistics.median(one.seconds / epochs(one.params) for one in recent)
        result.disk_bytes += count * int(statistics.median(sizes))
        result.based_on_runs += len(recent)
