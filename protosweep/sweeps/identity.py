"""What may not change under a sweep's name: its settings, and its runs' inputs.

Seeds, trials, arms, the space and resources may.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from protosweep.errors import InputError
from protosweep.runs.job import Job
from protosweep.runs.reuse import changed_reads
from protosweep.search_spaces.space import holds, is_active, only_active
from protosweep.spec.nesting import ABSENT, value_at, without
from protosweep.store import Configuration, Manifest, Objective, Run, SweepRecord
from protosweep.sweeps.arms import Arm
from protosweep.sweeps.plan import Plan
from protosweep.system.files import digest
from protosweep.trainables.core.settings import RECIPE


def kept_objective(plan: Plan, stored: Manifest | None) -> Objective:
    """A stored search keeps its direction, unless the spec states one."""
    is_stated = plan.spec.search.mode or plan.objective.metric in plan.spec.maximize
    if stored and not is_stated and stored.objective.metric == plan.objective.metric:
        return plan.objective if plan.spec.compare or stored.spec.compare else stored.objective
    return plan.objective


def identity(plan: Plan, objective: Objective) -> dict[str, Any]:
    """Flat keys, which are also the words of the message when one changes."""
    spec = plan.spec
    found: dict[str, Any] = {"kind": "compare" if spec.compare else "search"}
    search = {"search.metric": objective.metric, "search.mode": objective.mode, "search.sampler": spec.search.sampler}
    if not spec.compare:
        found |= search
    for arm in plan.arms or [plan.main]:
        settings = arm.settings
        content = {key: check() for key, check in arm.inputs.sources().items()}
        recipe = {key: value for key, value in settings.active().items() if RECIPE in settings.notes_on(key)}
        tuned = plan.tuned.get((arm.dataset, arm.label))
        space = tuned.plan.spec.space if tuned else spec.space
        fixed = without(settings.deciding(content) | recipe, space)
        own = {"method": arm.method.name, "the method's source": arm.method.version}
        own |= {f"params.{key}": value for key, value in fixed.items()}
        own |= {f"the content of {key}": value for key, value in content.items() if key not in space}
        own |= search if tuned else {}
        found |= {_prefix(plan, arm.dataset, arm.label) + key: value for key, value in own.items()}
    return found


def _prefix(plan: Plan, dataset: str, label: str) -> str:
    return f"[{f'{dataset} {label}'.strip()}] " if plan.spec.compare else ""


def _apart_from(found: dict[str, Any], searched: set[str]) -> dict[str, Any]:
    kept = {}
    for key, value in found.items():
        own = key.rpartition("] ")[2]
        if own.startswith("params."):
            name = own.removeprefix("params.")
            value = without({name: value}, searched).get(name, {})
        if value != {} and own.removeprefix("the content of ") not in searched:
            kept[key] = value
    return kept


def changes(stored: Manifest, plan: Plan, objective: Objective, unchanged: Collection[str] = ()) -> list[str]:
    """What differs from the stored sweep, apart from arms that only one has and keys that either searches.

    The arms with the prefixes in `unchanged` are known to give the same runs, however they are written.
    """
    searched = {key for search in [*stored.searches, *(one.info for one in plan.searches)] for key in search.space}
    before, now = _apart_from(stored.identity, searched), _apart_from(identity(plan, objective), searched)

    def arm_of(key: str) -> str:
        return key.rpartition("] ")[0]

    shared = set(map(arm_of, before)) & set(map(arm_of, now))
    found = []
    for key in before | now:
        own = key.rpartition("] ")[2]
        if key.removesuffix(own) in unchanged and own.startswith(("params.", "the ")):
            continue
        if arm_of(key) in shared and digest(before.get(key)) != digest(now.get(key)):
            if own == "the method's source" and _only_depends_differs(str(before.get(key)), str(now.get(key))):
                key = key.removesuffix(own) + "what is listed under 'depends'"
            hashed = own.startswith("the ")
            found.append(
                f"{key} changed" if hashed else f"{key} was {before.get(key, 'unset')}, now {now.get(key, 'unset')}"
            )
    return found


def _only_depends_differs(before: str, now: str) -> bool:
    """A method's version ends with a plus and the hash of what it depends on, if there is anything."""
    return before.partition("+")[0] == now.partition("+")[0]


@dataclass(frozen=True)
class StaleRun:
    """A finished run, its arm in the present plan, and the names in its `reads` that have changed."""

    run: Run
    arm: Arm
    names: list[str]


class Differences:
    """Between a stored sweep and a plan. Only `stale` runs can be kept, by calling the edit harmless."""

    def __init__(self, sweep: SweepRecord, plan: Plan, objective: Objective) -> None:
        self.stale: list[StaleRun] = []
        unreadable = []
        arms = [arm for arm in plan.arms or [plan.main] if not arm.method.is_built_in]
        unchanged = {_prefix(plan, arm.dataset, arm.label) for arm in arms}
        for configuration in sweep.phase("search", "confirm", "compare") if plan.snapshots.ids else ():
            arm, prefix = _arm_now(plan, configuration)
            if arm and arm.method.is_built_in:
                continue
            for run in sweep.runs(configuration):
                if run.record is None or run.record.state != "done":
                    continue
                job = arm and _job_now(plan, arm, run.seed, sweep)
                record = run.record
                if not (arm and job and arm.method.snapshot and job.is_like(run.id, record)):
                    unchanged.discard(prefix)
                elif names := changed_reads(record, arm.method.snapshot, sweep.manifest.edits):
                    self.stale.append(StaleRun(run, arm, names))
                elif not job.is_met_by(job.reading or sweep.store.record(job.id)):
                    unreadable.append(run.id)
        self.settings = changes(sweep.manifest, plan, objective, unchanged)
        if unreadable:
            self.settings.append(f"'read' changed, and does not find every figure in the log of run {unreadable[0]}")

    def files(self) -> list[str]:
        return sorted({name for one in self.stale for name in one.names})

    def listed(self) -> list[str]:
        return self.settings + [f"{name} changed" for name in self.files()]

    def refusal(self, name: str) -> InputError:
        return refusal(name, self.listed(), can_keep=not self.settings)


def _arm_now(plan: Plan, configuration: Configuration) -> tuple[Arm | None, str | None]:
    """The arm, unless the plan no longer has it, and its prefix in the identity. A confirmed baseline has none."""
    tuned = [one for one in plan.searches if one.tag == configuration.search]
    prefix: str | None = _prefix(plan, configuration.dataset, (tuned[0] if tuned else configuration).label)
    if not plan.spec.compare and (configuration.baseline or (tuned[0].label if tuned else configuration.search)):
        prefix = None
    try:
        return plan.arm_of(configuration), prefix
    except (StopIteration, InputError):
        return None, prefix


def _job_now(plan: Plan, arm: Arm, seed: int, sweep: SweepRecord) -> Job | None:
    """None if it needs text that has not been generated, and so cannot be a run that has finished."""
    text = arm.inputs.text_job(seed)
    return None if text and text.shortfalls(plan.store) else plan.job(arm, seed, False, sweep)


def refusal(name: str, changed: list[str], can_keep: bool = False) -> InputError:
    listed = "".join(f"\n  {change}" for change in changed[:12])
    keep = " If the change cannot affect a result, add --keep-runs." if can_keep else ""
    return InputError(
        f"the sweep '{name}' was started with other {'inputs' if can_keep else 'settings'}:{listed}\n"
        "Give it a new name (name=...), or add --restart. Finished runs stay in the store, and are reused "
        f"where they fit.{keep}"
    )


def values_in_space(plan: Plan, configuration: Configuration) -> dict[str, Any] | None:
    """An earlier configuration's values in a space that may be wider or narrower now. None if it lies outside."""
    space, had = plan.spec.space, configuration.values
    known = {key: had.get(key, value_at(configuration.params, key)) for key in space}
    values = only_active(space, {key: value for key, value in known.items() if value is not ABSENT})
    wanted = [key for key, domain in space.items() if is_active(domain, values)]
    if not all(key in values and holds(space[key], values[key]) for key in wanted):
        return None
    if values.keys() == had.keys() and configuration.is_current:
        return values
    # A setting has moved between the space and `params`, so only the run's id can tell.
    seed, run_id = next(iter(configuration.runs.items()))
    job = plan.job(plan.point(values), int(seed), test=False)
    return values if job.is_like(run_id, plan.store.record(run_id)) else None
