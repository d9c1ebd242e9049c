"""The phase in which every space is searched, each with the same budget."""

import functools
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from pydantic_core import to_jsonable_python
from threadpoolctl import ThreadpoolController

from protosweep.analysis.leaks import Twins
from protosweep.analysis.numbers import settings_text
from protosweep.errors import InputError, listing, unknown
from protosweep.runs.stopping import Board, Stoppable
from protosweep.search.proposals import NewSampler
from protosweep.search.search import Search
from protosweep.search.trials import Past, Trial
from protosweep.statistics.stages import Curve
from protosweep.store import Record
from protosweep.store.manifest import Manifest, of_repeat
from protosweep.store.sweep_record import Configuration, ConfigurationState, Run, SweepRecord
from protosweep.sweeps.identity import values_in_space
from protosweep.sweeps.phases import Assignment, Phase, enrol
from protosweep.sweeps.plan import Plan, Tuned
from protosweep.sweeps.search_task import task_of
from protosweep.sweeps.tested_phase import tested_phase
from protosweep.system.files import digest, write_json
from protosweep.system.progress import say

RECENT_RUNS = 5
# Besides its space, the parts of a spec under which a search's choice holds.
TERMS: dict[str, Any] = {
    "search": True,
    "confirm": {"choose"},
    "compare": {"choose"},
    "minimize": True,
    "maximize": True,
}


def reopen_changed_searches(sweep: SweepRecord, new: Manifest) -> set[str]:
    """Take back each choice that was made under other terms than these. Returns the tags of those searches."""

    def terms(manifest: Manifest, tag: str) -> str:
        spaces = [to_jsonable_python(one.space) for one in manifest.searches if one.tag == tag]
        fields = manifest.spec.model_dump(mode="json", include=TERMS, exclude_defaults=True)
        return digest([spaces, {key: value for key, value in fields.items() if value}])

    reopened = set()
    for choice in [one for one in sweep.phase("search") if one.state == "chosen"]:
        if sweep.stored_manifest is None or terms(sweep.manifest, choice.search) != terms(new, choice.search):
            sweep.move(choice, "open")
            reopened.add(choice.search)
    return reopened


class SearchPhase:
    """The searches take turns, so that a sweep which is cut short has tuned its arms alike."""

    def __init__(
        self, plan: Plan, sweep: SweepRecord, new_sampler: NewSampler, deadline: float | None, reopened: set[str]
    ) -> None:
        self.plan, self.sweep, self.deadline = plan, sweep, deadline
        self.searches = {
            tuned.tag: OneSearch(plan, tuned, sweep, new_sampler, tuned.tag in reopened) for tuned in plan.searches
        }
        self.turns = deque(self.searches.values())
        for configuration in sweep.phase("search"):
            if configuration.search not in self.searches:  # its arm has gone
                sweep.move(configuration, "outside the space")

    def next(self) -> Assignment | None:
        for _ in range(len(self.turns)):
            self.turns.rotate(-1)
            if assignment := self.turns[-1].next(self._is_late()):
                return assignment
        return None

    def _is_late(self) -> bool:
        """Whether the time budget has room for little more than every seed of each search's leader."""
        if self.deadline is None:
            return False
        needed = sum(max(one.seconds, default=0) * (len(one.task.options.seeds) + 1) for one in self.turns)
        return time.monotonic() + needed > self.deadline

    def tell(self, assignment: Assignment) -> None:
        self.searches[assignment.configuration.search].tell(assignment)

    def following(self) -> Phase | None:
        if not all(one.search.finished for one in self.searches.values()):
            return None
        for one in self.searches.values():
            one.twins.refuse(is_the_end=True)
            one.refuse_a_doubtful_choice()
            one.refuse_limits_that_none_meets()
            if one.search.is_exhausted and one.plan.spec.space:
                whose = f" of {one.tuned.info.title}" if one.tuned.tag or one.tuned.repeat else ""
                say(f"Search space{whose} exhausted after {len(one.search.trials)} configurations")
            if untried := [start for start in one.task.options.start if start in one.search.proposals.starts]:
                budget = "runs" if one.task.options.runs else "trials"
                say(f"Note: {len(untried)} of search.start were not tried: raise search.{budget}")
        winners = {tag: one.search.best.values for tag, one in self.searches.items() if one.search.best}
        return tested_phase(self.plan, self.sweep, winners)

    def runs_left(self) -> int:
        spec = self.plan.spec
        tested = spec.tested_arms * len(spec.tested.seed_list) if spec.tested else 0
        return tested + sum(one.search.runs_left() for one in self.searches.values())


class OneSearch:
    """Joins a `Search` to the sweep's record, from which it also resumes."""

    def __init__(
        self, plan: Plan, tuned: Tuned, sweep: SweepRecord, new_sampler: NewSampler, was_reopened: bool
    ) -> None:
        self.tuned, self.plan, self.sweep, self.objective = tuned, tuned.plan, sweep, sweep.manifest.objective
        self.objectives = [self.objective, *plan.other_objectives]
        self.task = task_of(plan, tuned)
        self._key_start = f"search-{tuned.tag}-" if tuned.tag else "search-"
        self._board = sweep.folder / f"{self._key_start}stages.json"
        self.assignments: dict[int, dict[int, Assignment]] = {}  # by the trial's number, then by seed
        self.seconds: deque[float] = deque(maxlen=RECENT_RUNS)
        self.twins = Twins(self.objective.metric)
        self._was_tested = bool(sweep.phase("confirm", "compare"))
        past = self._past(was_reopened)
        self.twins.refuse()
        self.search, self.marked = Search(self.task, new_sampler, past), past.choice

    def _past(self, was_reopened: bool) -> Past:
        fitting: dict[str, tuple[Configuration, dict[str, Any]]] = {}
        outside, narrowed = [], False
        for _, before in sorted(self.sweep.configurations.items()):
            if before.phase != "search" or before.search != self.tuned.tag:
                continue
            values = values_in_space(self.plan, before)
            if values is not None and digest(values) not in fitting:
                fitting[digest(values)] = before, values
                continue
            outside.append(before.number)
            narrowed |= before.is_current
            self.sweep.move(before, "outside the space")
        # The space or the scores have changed, so a configuration that was set aside may now be the best.
        is_outdated = narrowed or any(self._is_read_anew(*one) for one in list(fitting.values())[:1])
        trials, owed, choice = [], [], None
        for before, values in fitting.values():
            trial, unfinished = self._resume(before, values, is_outdated)
            trials.append(trial)
            owed += [(trial, seed) for seed in unfinished]
            if before.state == "chosen" and not is_outdated:
                choice = trial
        return Past(trials, outside, owed, choice, is_outdated or was_reopened)

    def _is_read_anew(self, before: Configuration, values: dict[str, Any]) -> bool:
        """Its scores may then differ from those that the search went by."""
        records = filter(None, map(self.sweep.store.record, before.runs.values()))

        def entries(own_code: Mapping[str, Any]) -> list[Any]:
            found = [own_code.get("read", {}).get(one.metric) or {} for one in self.objectives]
            return [entry | {"leads": False} if isinstance(entry, dict) else entry for entry in found]

        now = entries(self.plan.point(values).method.own_code)
        return any(entries(record.own_code) != now for record in records)

    def refuse_a_doubtful_choice(self) -> None:
        """Only the user knows whether a script tests its last checkpoint or its best, and here it matters."""
        metric, choice = self.objective.metric, self.search.best
        if choice is None or not self.plan.main.method.keeps_by_default(metric):
            return
        chosen = _peaks(choice)
        for trial in self.search.trials.values():
            peaks = _peaks(trial)
            seeds = peaks.keys() & chosen.keys()
            leads_at_its_best = sum(peaks[seed] - chosen[seed] for seed in seeds) > 0
            leads_at_its_end = sum(trial.scores[seed] - choice.scores[seed] for seed in seeds) > 0
            if leads_at_its_best and not leads_at_its_end and "failed" not in trial.unscored.values():
                labels = [self.sweep.configurations[self._key(one)].label for one in (choice, trial)]
                raise InputError(
                    f"by its last {metric} the search would choose {labels[0]}, but {labels[1]} has the better best "
                    f"epoch. Say which checkpoint the script tests: give {metric} 'keep: best' or 'keep: last' under "
                    f"'read', or add the override read.{metric}.keep=best. The runs are kept"
                )

    def refuse_limits_that_none_meets(self) -> None:
        tested, scored = self.plan.spec.tested, [one for one in self.search.trials.values() if one.scores]
        if not tested or not tested.choose or not scored or self.search.best:
            return
        found = []
        for place, objective in enumerate(self.objectives):
            if objective.metric in tested.choose:
                means = [objective.sign * trial.means[place] for trial in scored]
                found.append(f"{objective.metric} from {min(means):,.10g} to {max(means):,.10g}")
        raise InputError(
            f"no configuration of {self.tuned.info.title} lies within the limits of 'choose': they have "
            f"{listing(found)}. Change the limits or search further. The runs are kept"
        )

    def next(self, is_late: bool) -> Assignment | None:
        with _thread_pools().limit(limits=1):  # the runs have the other cores
            asked = self.search.ask(is_late)
        if asked and asked[0].number not in self.assignments:
            self._enrol(asked[0], proposer=asked[0].proposer)
        self._store_decisions()
        if asked is None:
            return None
        trial, seed = asked
        assignment = self.assignments[trial.number][seed]
        if not self.search.may_stop(trial, seed):
            return assignment
        self._publish_the_board()
        stoppable = Stoppable(self.objective.metric, self.objective.sign, str(self._board))
        return replace(assignment, job=replace(assignment.job, stoppable=stoppable))

    def _publish_the_board(self) -> None:
        """For the runs under way, which judge themselves by it."""
        seed, trials = self.task.options.seeds[0], self.search.trials
        ids = {number: by_seed[seed].job.id for number, by_seed in self.assignments.items()}
        values = {ids[number]: list(trial.at_stages) for number, trial in trials.items() if trial.at_stages}
        running = [ids[number] for number, trial in trials.items() if seed in trial.running]
        write_json(self._board, asdict(Board(self.search.stages, values, running)))

    def tell(self, assignment: Assignment) -> None:
        seed, record = assignment.job.seed, self.sweep.store.record(assignment.job.id)
        if record and record.state == "done":
            self._refuse_an_unknown_metric(record)
            self.seconds.append(record.seconds)
            self.twins.add(record)
            self.twins.refuse()
        run = self.sweep.run(assignment.configuration, seed)
        result = self._result(run) if run and run.state == "done" else None
        trial, share = self.search.trials[assignment.configuration.number], 0.0
        if record and record.state == "pruned":
            trial.has_diverged, share = record.has_diverged, record.stopped_share or 1.0
            self.sweep.configurations[self._key(trial)].stopped_share = share
        self.search.tell(trial, seed, result, self._curve(record), share)
        self._store_decisions()
        if self.search.stages:
            self._publish_the_board()

    def _refuse_an_unknown_metric(self, record: Record) -> None:
        """Once one run has reported it, a run that lacks it has merely failed."""
        unreported = [one.metric for one in self.objectives if one.metric not in [*record.metrics, *record.not_finite]]
        if unreported and not any(trial.scores for trial in self.search.trials.values()):
            offered = record.visible_metrics(test=False) if unreported[0] == self.objective.metric else record.metrics
            reported = offered or ["(the method reported no validation metric)"]
            raise InputError(unknown("search.metric", unreported[0], reported))

    def _store_decisions(self) -> None:
        for trial in self.search.take_changed():
            self._move(trial, "set aside" if trial.set_aside else "open")
        choice = self.search.best if self.search.finished else None
        if self.marked and self.marked is not choice:
            self._move(self.marked, "set aside" if self.marked.set_aside else "open")
        if choice:
            self._move(choice, "chosen")
        self.marked = choice

    def _move(self, trial: Trial, state: ConfigurationState) -> None:
        configuration = self.sweep.configurations[self._key(trial)]
        if state == "chosen" and configuration.state != "chosen":
            configuration.chosen_by = "estimate" if self.task.options.buys_seeds else "mean"
        self.sweep.move(configuration, state)

    def _key(self, trial: Trial) -> str:
        return f"{self._key_start}{trial.number:06d}"

    def _result(self, run: Run) -> list[float]:
        return [objective.sign * run.metrics[objective.metric] for objective in self.objectives]

    def _curve(self, record: Record | None) -> Curve:
        return record.curve_of(self.objective.metric, self.objective.sign) if record else []

    def _enrol(self, trial: Trial, **facts: Any) -> Configuration:
        values = settings_text(trial.values)
        whose = self.tuned.label + (of_repeat(self.tuned.repeat) if self.tuned.repeat > 1 else "")
        arm = self.plan.point(trial.values, f"{whose} #{trial.number} {values}".strip(", "), self.tuned.dataset)
        key, seeds = self._key(trial), self.tuned.options.seeds
        facts["search"] = self.tuned.tag
        self.assignments[trial.number] = enrol(self.plan, self.sweep, arm, seeds, key, "search", **facts)
        return self.sweep.configurations[key]

    def _resume(self, before: Configuration, values: dict[str, Any], is_outdated: bool) -> tuple[Trial, list[int]]:
        """Also the seeds that failed or were interrupted."""
        options, state = self.task.options, before.state
        may_skip = options.stopping or options.buys_seeds
        stays_stopped = (
            options.stopping and state == "set aside" and any(one.state == "pruned" for one in self.sweep.runs(before))
        )
        if (is_outdated and not stays_stopped) or not before.is_current or (state == "set aside" and not may_skip):
            state = "open"
        facts = {key: getattr(before, key) for key in ("proposer", "chosen_by", "stopped_share")}
        first = str(options.seeds[0])
        configuration = self._enrol(Trial(values, before.number), state=state, **facts)
        if stays_stopped and configuration.runs[first] != before.runs.get(first):
            # Its stopped run read something that has changed, so it is judged afresh.
            configuration.stopped_share, configuration.state = 0.0, "open"
            self.sweep.save(configuration)
        runs = self.sweep.runs(configuration, interrupted=True)
        for run in runs:
            if run.state == "done" and not self._was_tested:  # a choice that was tested stands, with a note
                self.twins.add(run.record)
        standing = [run for run in runs if run.state == "done" or (run.state == "pruned" and options.stopping)]
        trial = Trial.stored(configuration, standing, self.objectives)
        trial.values = values
        return trial, [run.seed for run in runs if run.state in ("failed", "interrupted")]


@functools.cache
def _thread_pools() -> ThreadpoolController:
    """scipy brings a pool of its own, which must be loaded to be found."""
    import scipy.linalg  # noqa: F401

    return ThreadpoolController()


def _peaks(trial: Trial) -> dict[int, float]:
    """By seed, the best score along each finished run's curve."""
    return {seed: max([score, *(value for _, value in trial.curves[seed])]) for seed, score in trial.scores.items()}
