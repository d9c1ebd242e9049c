"""From a spec to checked arms and jobs. Every check here comes before any long work."""

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from protosweep.analysis.counts import refuse_a_count_without_a_rate
from protosweep.errors import InputError, listing, unknown
from protosweep.runs.job import Job
from protosweep.runs.loading import Snapshots, reporting_named
from protosweep.runs.reuse import store_reading, with_its_run
from protosweep.runs.sandbox.project_inputs import content_paths
from protosweep.search_spaces import studies
from protosweep.search_spaces.space import Range, corners, probes, size
from protosweep.spec import Search, Spec
from protosweep.spec.metric_names import HIGHER, how_to_give_a_direction, is_test
from protosweep.spec.sections import OwnCode
from protosweep.spec.tested import FIRST_SEEDS, has_space
from protosweep.store import Configuration, Manifest, Objective, Record, SearchInfo, Store, SweepRecord
from protosweep.store.home import JOB_COPY
from protosweep.sweeps.arms import Arm, Arms
from protosweep.sweeps.example_keeper import own_measures
from protosweep.system.environment import usable_cores
from protosweep.system.files import digest
from protosweep.system.progress import say
from protosweep.trainables.core import Workspace
from protosweep.trainables.core.settings import PROTOCOL, STAGED, SWITCH

if TYPE_CHECKING:
    from protosweep.language.generate import TextJob

MAX_CORNERS = 2048


@dataclass(frozen=True)
class Stage:
    """One distinct thing that runs need prepared."""

    arm: Arm
    seed: int
    test: bool


@dataclass(frozen=True)
class Tuned:
    """A search, whose winner is an arm. `SearchInfo` explains its fields."""

    plan: "Plan"
    tag: str = ""
    label: str = ""
    dataset: str = ""
    repeat: int = 0

    @property
    def info(self) -> SearchInfo:
        spec = self.plan.spec
        trials = int(min(spec.trials, size(spec.space)))
        return SearchInfo(self.tag, self.label, self.dataset, spec.space, trials, self.repeat)

    @property
    def options(self) -> Search:
        return self.plan.spec.search.of_repeat(self.repeat or 1)

    def repeated(self) -> list["Tuned"]:
        """The first repeat keeps the tag, so a search that was run once counts as that."""
        return [
            replace(self, repeat=repeat, tag=digest([self.tag, repeat])[:8] if repeat > 1 else self.tag)
            for repeat in self.plan.spec.repeats
        ]


class Plan:
    """What a spec means: its arms, its objective, what must be prepared, and the job of any run.

    A comparison has `arms`. A search has `probes`, which stand for its space. `main` is the first of either.
    An arm that has a space is in `tuned`, with a plan of its own. Until that has a winner, its first probe stands in.
    Nothing in a plan changes once it is made, and the spec that it was given is left as it was.
    """

    def __init__(
        self,
        spec: Spec,
        store: Store,
        download: bool = True,
        workspace: Workspace | None = None,
        snapshots: Snapshots | None = None,
    ) -> None:
        self.store, self.snapshots = store, snapshots or Snapshots(spec, store)
        threads = min(max(int(spec.resources.cpu or 1), 1), usable_cores())
        self.workspace = workspace or Workspace(store, spec.resources.gpu != 0, threads, download)
        maker = Arms(spec, self.workspace, self.snapshots)
        self.spec = spec = maker.spec
        self.point, self.arm = maker.point, maker.arm
        self.arms: list[Arm] = []
        self.probes: list[Arm] = []
        self.baseline: Arm | None = None
        self.tuned: dict[tuple[str, str], Tuned] = {}  # by data set and label
        if spec.compare:
            for dataset, shared in (spec.compare.datasets or {"": {}}).items():
                self.arms += [
                    self._named(maker, own, label, dataset, shared) for label, own in spec.compare.arms.items()
                ]
        else:
            self.probes = self._probe_space(maker)
        if spec.confirm and spec.confirm.baseline is not None:
            self.baseline = self._named(maker, spec.confirm.baseline, "baseline", "", {})
        searches = ([] if spec.compare else [Tuned(self)]) + list(self.tuned.values())
        self.searches = [repeat for search in searches for repeat in search.repeated()]
        self.main = (self.probes or self.arms)[0]
        self.named_arms = [*(self.arms or [self.main]), *filter(None, [self.baseline])]
        self._check_one_protocol()
        if (keys := sorted(spec.own_code())) and all(arm.method.is_built_in for arm in self.named_arms):
            raise InputError(f"'{keys[0]}' is for your own code: a built-in method's id covers all that it reads")
        for arm in self.named_arms:
            own_measures(arm.method)
            _check_a_count(arm)
        if spec.published and spec.published not in studies():
            raise InputError(unknown("published table", spec.published, studies()))
        self.headline = list(self.main.method.declared("headline", ()))
        self.reports = list(
            dict.fromkeys(name for arm in self.named_arms for name in arm.method.declared("reports", ()))
        )
        try:
            metric = self._search_metric()
        except InputError:
            metric = ""  # one run needs none, and `check_search` says why a sweep does
        self.objective: Objective = Objective(metric, self.known_sign(metric) or HIGHER)
        self.other_objectives = [Objective(one, self.known_sign(one) or HIGHER) for one in spec.search.other_metrics]

    def _search_metric(self) -> str:
        leading = self.searches[0].plan if self.searches else self
        metric = leading.main.method.search_metric(leading.spec)
        for search in self.tuned.values():
            if (other := search.plan._search_metric()) != metric:
                raise InputError(f"'{search.label}' would be tuned on {other}, and not {metric}: set search.metric")
        return metric

    def check_search(self, stored: Manifest | None) -> None:
        """A search needs a validation metric and its direction. One that is `stored` has a direction already."""
        metric = self._search_metric()
        has_run_with_one = stored and stored.objective.metric == metric and any(one.size > 1 for one in stored.searches)
        if any(one.info.size > 1 for one in self.searches) and not self.known_sign(metric) and not has_run_with_one:
            raise InputError(f"there can be no search, as {how_to_give_a_direction(metric)}")
        if unclear := [one for one in self.spec.search.other_metrics if not self.known_sign(one)]:
            raise InputError(f"there can be no search, as {how_to_give_a_direction(unclear[0])}")

    def _named(self, maker: Arms, overrides: dict[str, Any], label: str, dataset: str, shared: dict[str, Any]) -> Arm:
        if not has_space(overrides):
            return maker.arm(overrides, label, dataset, shared)
        try:
            own = Plan(
                maker.spec_of_tuned(overrides, label, shared),
                self.store,
                workspace=self.workspace,
                snapshots=self.snapshots,
            )
        except InputError as error:
            raise type(error)(f"{label}: {str(error).removeprefix(f'{label}: ')}") from None
        self.tuned[dataset, label] = Tuned(own, digest([dataset, label, own.main.method.name])[:8], label, dataset)
        return replace(own.main, label=label, dataset=dataset)

    def is_tuned(self, arm: Arm) -> bool:
        return (arm.dataset, arm.label) in self.tuned

    def arm_of(self, configuration: Configuration) -> Arm:
        """The arm that a stored configuration stands for."""
        if configuration.search:
            search = next(one for one in self.searches if one.tag == configuration.search)
            return search.plan.point(configuration.values)
        if configuration.phase == "compare":
            name = configuration.dataset, configuration.label
            return next(arm for arm in self.arms if (arm.dataset, arm.label) == name)
        return self.baseline if configuration.baseline and self.baseline else self.point(configuration.values)

    def _probe_space(self, maker: Arms) -> list[Arm]:
        space, method = self.spec.space, maker.method(self.spec.params)
        crossed = set()
        for key, domain in space.items():
            schema = method.schema_of(key)
            if STAGED in schema.notes_on(key) or SWITCH in schema.notes_on(key):
                crossed.add(key)
            if isinstance(domain, Range) and STAGED in schema.notes_on(key):
                raise InputError(f"space.{key} must be a list: what it decides is prepared before the search starts")
        # What a point needs may follow from any combination of settings, so a small space has all of them tried.
        if not method.takes_any_key and size(corners(space)) <= MAX_CORNERS:
            crossed = set(space)
        arms = [self.point(values) for values in probes(corners(space), crossed)]
        for arm in arms if space else ():
            arm.settings.check_search(set(space), self.workspace)
        return arms

    def _check_one_protocol(self) -> None:
        first: dict[str, Arm] = {}
        for arm in self.named_arms:
            other = first.setdefault(arm.dataset, arm)
            for key in arm.settings.keys_with(PROTOCOL) & other.settings.keys_with(PROTOCOL):
                if getattr(arm.settings, key) != getattr(other.settings, key):
                    raise InputError(
                        f"'{arm.label}' has another {key} than the arms beside it, so they cannot be compared: "
                        "set it in params, or list data sets under compare.datasets"
                    )

    def known_sign(self, metric: str) -> int | None:
        signs = [reporting_named(name, self.spec.folders).signs for name in self.reports]
        return self.spec.directions(metric, signs).known(metric)

    def single(self, label: str | None) -> Arm:
        """What `run` runs: an arm by name, or else `params`, with searched keys at their defaults."""
        arms = {f"{arm.dataset}/{arm.label}".lstrip("/"): arm for arm in self.named_arms if arm.label}
        if label is not None:
            if label not in arms:
                raise InputError(unknown("arm", label, arms or ["(this spec has none)"]))
            return arms[label]
        compare, choose = self.spec.compare, f"choose one with --arm: {listing(arms)}"
        if compare and compare.is_tuned and self.main.method.takes_any_key:
            raise InputError(f"each arm of this comparison has its own space, so {choose}")
        try:
            return self.arm({}, "", shared=next(iter(compare.datasets.values()), None) if compare else None)
        except InputError:
            if not compare:
                raise
            raise InputError(f"only the arms of this comparison have all their settings, so {choose}") from None

    def job(self, arm: Arm, seed: int, test: bool, sweep: SweepRecord | None = None) -> Job:
        """It writes nothing. Within a `sweep`, the edits that it has accepted make no run new."""
        fingerprints = arm.inputs.fingerprints(seed)
        method, settings = arm.method, arm.settings
        key, folders = method.run_key(settings, seed, fingerprints), [str(folder) for folder in self.spec.folders]
        job = Job(
            *(key, method.name, method.version, settings.active(), seed, fingerprints, test, folders),
            own_code=dict(method.own_code),
            isolate=self.spec.resources.isolate,
            timeout=self.spec.timeout,
        )
        if method.snapshot is None:
            filed = [run_id for run_id in self.store.candidates(key) if self.store.record(run_id)]
            return replace(job, id=filed[0], key=key) if filed else job
        edits = sweep.stored_manifest.edits if sweep and sweep.stored_manifest else []
        job = replace(job, key=key, snapshot=method.snapshot.id, variables=self.snapshots.variables)
        return with_its_run(job, method, edits, sweep.run_ids if sweep else set)

    def stored_job(self, arm: Arm, seed: int, test: bool, sweep: SweepRecord | None = None) -> Job:
        """For a run that is really wanted: where a finished one is only read in a new way, that is stored now."""
        job = self.job(arm, seed, test, sweep)
        if job.reading:
            before, is_new = self.store.record(job.read_from), self.store.record(job.id) is None
            store_reading(job.reading, job.read_from, self.store)
            if before and is_new and (changes := _changes(before, job.reading, test)):
                say(f"Run {before.id} was read again, and not trained: {listing(changes)}")
        return replace(job, reading=None)

    def tested_seeds(self, arm: Arm, repeat: int = 0) -> list[int]:
        seeds = self.spec.fresh_seeds(repeat)
        return seeds[:1] if arm.method.own_code.get("ignores_seed") and self.spec.search.repeats == 1 else seeds

    def _seeds_of_arms(self) -> Iterator[tuple[Arm, list[int], bool]]:
        """Each arm that may run, its seeds, and whether they may be tested."""
        spec = self.spec
        fresh = spec.tested.seed_list if spec.tested else []
        searched = [seed for repeat in spec.repeats for seed in spec.search.of_repeat(repeat or 1).seeds]
        one_cache = len({digest(arm.inputs.per_seed_cache()) for arm in self.probes}) == 1
        for arm in self.probes:
            if arm.inputs.per_seed_cache() is None:
                yield arm, searched + fresh, bool(fresh)
                continue
            yield arm, searched, False
            if one_cache:  # otherwise the winner decides which cache the fresh seeds need
                yield arm, fresh, True
        for arm in [*self.arms, *filter(None, [self.baseline])]:
            if not self.is_tuned(arm):
                yield arm, fresh, True
        for search in self.tuned.values():
            yield from search.plan._seeds_of_arms()

    @functools.cached_property
    def stages(self) -> list[Stage]:
        found = {}
        for arm, seeds, test in self._seeds_of_arms():
            staged = {
                key: value for key, value in arm.settings.active().items() if STAGED in arm.settings.notes_on(key)
            }
            each_seed = arm.inputs.text_follows_seed() or arm.inputs.per_seed_cache() is not None
            if self.spec.tested and self.spec.tested.is_auto and not arm.inputs.text_follows_seed():
                # Most of an automatic list is never run, so a later seed fills its own cache.
                later = self.spec.tested.seed_list[FIRST_SEEDS:]
                seeds = [seed for seed in seeds if seed not in later]
            for seed in seeds if each_seed else seeds[:1]:
                found[digest([arm.method.name, arm.method.version, staged, seed])] = Stage(arm, seed, test)
        return list(found.values())

    def text_jobs(self, stages: Sequence[Stage] | None = None) -> "list[TextJob]":
        """Of these stages, or else of all."""
        return [
            job
            for stage in (self.stages if stages is None else stages)
            if (job := stage.arm.inputs.text_job(stage.seed))
        ]

    def paths(self) -> list[str]:
        """The files and folders that every node must see."""
        found = set()
        for stage in self.stages:
            found.update(stage.arm.method.shared_paths())
            named = filter(os.path.exists, content_paths(stage.arm.settings).values())
            found.update(path for path in named if stage.arm.method.is_built_in or JOB_COPY not in path.split("/"))
        return sorted(found)

    def check_local(self) -> None:
        for stage in self.stages:
            stage.arm.inputs.check_local()

    def check_inputs(self) -> None:
        for stage in self.stages:
            stage.arm.inputs.check(stage.seed)

    def _search_notes(self) -> Iterator[str]:
        used = {key for arm in self.probes for key in arm.values}
        if inactive := [key for key in [*self.spec.space, *self.spec.never_active] if key not in used]:
            yield f"{listing(inactive)}: not searched, as no configuration meets the condition"
        yield from dict.fromkeys(note for arm in [*self.probes, *self.named_arms] for note in arm.inputs.notes())

    def notes(self) -> Iterator[str]:
        if self.spec.kept.has_defaults:
            yield f"'{self.spec.name}' keeps the defaults of the release that it began with: --restart takes today's"
        if ignored := frozenset.intersection(*(arm.ignored for arm in self.probes or self.arms)):
            yield f"{listing(sorted(ignored), 20)}: no effect on {self.main.method.name} with these settings"
        tested = self.spec.tested
        once = [arm.label or arm.method.name for arm in self.named_arms if arm.method.own_code.get("ignores_seed")]
        if tested and "seeds" in tested.model_fields_set and len(tested.seed_list) > 1 and once:
            yield f"{listing(dict.fromkeys(once))}: one run each, because of 'ignores_seed'"
        yield from self._search_notes()
        for search in self.tuned.values():
            yield from (f"{search.info.title}: {note}" for note in search.plan._search_notes())
        yield from self.workspace.notes


def _check_a_count(arm: Arm) -> None:
    """Where `read` names all of a script's metrics, its first run need not be waited for."""
    own = OwnCode(**arm.method.own_code)
    if own.examples and all(source.kind for source in own.sources.values()):
        refuse_a_count_without_a_rate(own.examples, list(filter(is_test, own.read)) or list(own.read))


def _changes(before: Record, now: Record, test: bool) -> list[str]:
    old, new = before.visible_metrics(test), now.visible_metrics(test)
    changed = [metric for metric in new if old.get(metric, new[metric]) != new[metric]]
    return [f"{metric} was {old[metric]:.6g}, and is {new[metric]:.6g}" for metric in changed]
