"""What a sweep would do and cost, without doing any of it."""

import itertools
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from protosweep.errors import InputError, NotFetchedError
from protosweep.search_spaces.space import grid, size
from protosweep.store import SweepRecord
from protosweep.store.records import planned_epochs
from protosweep.sweeps.arms import Arm
from protosweep.sweeps.housekeeping import bytes_in
from protosweep.sweeps.identity import Differences, kept_objective, values_in_space
from protosweep.sweeps.plan import Plan, Tuned
from protosweep.system.files import digest

RECENT = 50


@dataclass
class Forecast:
    """`runs` is an upper bound where seeds are bought or `auto`. `llm_calls` is for a model that follows its prompt."""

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
    changed: list[str] = field(default_factory=list)  # how it differs from a sweep of its name that has results


def forecast(plan: Plan) -> Forecast:
    spec, sweep = plan.spec, SweepRecord(plan.store, plan.spec.name)
    plan.check_search(sweep.stored_manifest)
    result = Forecast(spec.name)

    def attempt(work: Callable[[], Any]) -> Any:
        try:
            return work()
        except InputError as error:
            if str(error) not in result.missing:
                result.missing.append(str(error))
            if not isinstance(error, NotFetchedError):
                result.refusal = result.refusal or str(error)
            return None

    for stage in plan.stages:
        for check in stage.arm.inputs.sources().values():
            attempt(check)
    if not result.missing:
        calls: dict[str, int] = {}
        for job in attempt(plan.text_jobs) or []:
            bank = str(job.path(plan.store))
            calls[bank] = max(calls.get(bank, 0), job.calls_to_come(plan.store))
        result.llm_calls = sum(calls.values())
        stored = sweep.stored_manifest
        if stored and any(run.state == "done" for run in sweep.all_runs()):
            result.changed = Differences(sweep, plan, kept_objective(plan, stored)).listed()
        if result.changed:
            result.notes.append(f"'{spec.name}' exists and would be refused: {'; '.join(result.changed)}")

    to_train: list[Arm] = []
    for arm, seeds, known in attempt(lambda: _configurations(plan, sweep)) or []:
        result.configurations += 1
        for seed in seeds:
            job = attempt(lambda: plan.job(arm, seed, False, sweep)) if known and not result.missing else None  # noqa: B023
            result.runs += 1
            if job and job.is_met_by(job.reading or plan.store.record(job.id)):
                result.cached += 1
            else:
                to_train.append(arm)
    result.notes += plan.notes()
    _estimate(plan, to_train, result)
    return result


def _configurations(plan: Plan, sweep: SweepRecord) -> list[tuple[Arm, list[int], bool]]:
    """Each with its seeds, and whether its settings are known before the search."""
    found, tested = [], plan.spec.tested
    for search in plan.searches:
        own = _searched(search, sweep)
        found += own
        if tested:
            stored = [one for one in sweep.phase("confirm", "compare") if one.search == search.tag]
            winners = [arm for arm, _, _ in own for one in stored[:1] if arm.values == one.values]
            is_known = bool(winners) and all(known for _, _, known in own)
            found.append(
                (
                    winners[0] if is_known else search.plan.main,
                    plan.tested_seeds(search.plan.main, search.repeat),
                    is_known,
                )
            )
    fixed = [arm for arm in [*plan.arms, *filter(None, [plan.baseline])] if not plan.is_tuned(arm)]
    return found + [(arm, plan.tested_seeds(arm), True) for arm in fixed if tested]


def _searched(search: Tuned, sweep: SweepRecord) -> list[tuple[Arm, list[int], bool]]:
    plan, spec, trials = search.plan, search.plan.spec, search.info.trials
    seeds, budget = search.options.seeds, spec.search.runs if spec.search.buys_seeds else None
    is_known = spec.search.sampler == "grid" or (trials == size(spec.space) and not spec.search.race)
    if (is_known and not budget) or not spec.space:
        return [(plan.point(point), seeds, True) for point in itertools.islice(grid(spec.space), trials)]
    found = []
    for configuration in sweep.phase("search"):
        if configuration.search == search.tag and (values := values_in_space(plan, configuration)) is not None:
            ran = [run.seed for run in sweep.runs(configuration) if run.state == "done"]
            found.append((plan.point(values), ran if configuration.state == "set aside" or budget else seeds, True))
    new = trials - len(found)
    if not budget:
        return found + [(plan.main, seeds, False)] * new
    left = budget - sum(len(ran) for _, ran, _ in found)
    new = min(new, left - len(seeds) + 1)
    # The runs are shared out evenly, since nobody knows yet which configurations will get them.
    return found + [(plan.main, seeds[: len(range(place, left, new))], False) for place in range(new)]


def _estimate(plan: Plan, to_train: list[Arm], result: Forecast) -> None:
    """From the latest finished runs that cost about the same for each epoch. Without any, there is no estimate."""
    store = plan.store
    records = [store.record(run_id) for run_id in store.run_ids()] if to_train else []
    done = sorted((record for record in records if record and record.state == "done"), key=lambda one: one.started)
    seconds, disk_bytes = 0.0, 0
    used: set[str] = set()
    costs: dict[str, tuple[float, int]] = {}
    for arm in to_train:
        params = arm.settings.active()
        kind = digest([arm.method.name, arm.method.cost_settings(params)])
        if kind not in costs:
            alike = [record for record in done if arm.method.costs_like(params, record)][-RECENT:]
            if not alike:
                return
            sizes = [bytes_in(store.run_folder(one.id).path) for one in alike]
            each_epoch = statistics.median(one.seconds / planned_epochs(one.params) for one in alike)
            costs[kind] = each_epoch, int(statistics.median(sizes))
            used.update(one.id for one in alike)
        seconds += costs[kind][0] * planned_epochs(params)
        disk_bytes += costs[kind][1]
    result.seconds, result.disk_bytes, result.based_on_runs = seconds, disk_bytes, len(used)
