"""From a spec to checked arms and jobs. Every check here comes before any long work."""

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass

from protosweep.errors import InputError, listing, unknown
from protosweep.language.generate import TextJob
from protosweep.search_spaces import studies
from protosweep.search_spaces.space import Range, corners, probes, size
from protosweep.spec import Spec
from protosweep.spec.metric_names import HIGHER, LOWER, Directions, split_of
from protosweep.store import Store
from protosweep.store.home import JOB_COPY
from protosweep.store.manifest import Objective
from protosweep.sweeps.arms import Arm, Arms
from protosweep.system.environment import usable_cores
from protosweep.system.files import digest
from protosweep.trainables.core.job import Job
from protosweep.trainables.core.registry import imported
from protosweep.trainables.core.settings import PROTOCOL, STAGED, SWITCH, Content
from protosweep.trainables.core.workspace import Workspace
from protosweep.trainables.user.script import Script

MAX_CORNERS = 2048


@dataclass(frozen=True)
class Stage:
    """One distinct thing that runs need prepared."""

    arm: Arm
    seed: int
    test: bool


class Plan:
    """What a spec means: its arms, its objective, what must be prepared, and the job of any run.

    A comparison has `arms`. A search has `probes`, which stand for its space. `main` is the first of either.
    """

    def __init__(self, spec: Spec, store: Store, download: bool = True) -> None:
        self.spec, self.store = spec, store
        threads = min(max(int(spec.resources.cpu or 1), 1), usable_cores())
        self.workspace = Workspace(store, spec.resources.gpu != 0, threads, download)
        maker = Arms(spec, self.workspace)
        self.point, self.arm = maker.point, maker.arm
        self.arms: list[Arm] = []
        self.probes: list[Arm] = []
        self.baseline: Arm | None = None
        if spec.compare:
            for dataset, shared in (spec.compare.datasets or {"": {}}).items():
                self.arms += [self.arm(own, label, dataset, shared) for label, own in spec.compare.arms.items()]
        else:
            self.probes = self._probe_space(maker)
        if spec.confirm and spec.confirm.baseline is not None:
            self.baseline = self.arm(spec.confirm.baseline, "baseline")
        self.main = (self.probes or self.arms)[0]
        self.named_arms = [*(self.arms or [self.main]), *filter(None, [self.baseline])]
        self._check_one_protocol()
        if spec.depends and not any(arm.method.own_code for arm in self.named_arms):
            raise InputError("'depends' is for your own code: a built-in method's id covers all that it reads")
        if spec.published and spec.published not in studies():
            raise InputError(unknown("published table", spec.published, studies()))
        self.headline = list(self.main.method.declared("headline", ()))
        self.reports = list(
            dict.fromkeys(name for arm in self.named_arms for name in arm.method.declared("reports", ()))
        )
        metric = self._metric()
        self.objective = Objective(metric, self._known_sign(metric) or HIGHER)

    def _probe_space(self, maker: Arms) -> list[Arm]:
        space, method = self.spec.space, maker.method(self.spec.params)
        crossed = set()
        for key, domain in space.items():
            schema = method.schema_of(key)
            if STAGED in schema.notes_on(key) or SWITCH in schema.notes_on(key):
                crossed.add(key)
            if not isinstance(domain, Range) or key not in schema.model_fields:
                continue
            if STAGED in schema.notes_on(key):
                raise InputError(f"space.{key} must be a list: what it decides is prepared before the search starts")
            if domain.type is None and "float" not in str(schema.model_fields[key].annotation):
                space[key] = domain.model_copy(update={"type": "int"})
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

    def _metric(self) -> str:
        method = self.main.method
        if isinstance(method.code, Script) and method.code.patterns and not self.spec.compare:
            return _metric_of_a_script(self.spec.search.metric, list(method.code.patterns))
        metric = self.spec.search.metric or f"val/{(self.headline or ['score'])[0]}"
        # A user's subclass may add metrics, so only a built-in method's list is known to be whole.
        offered = [f"val/{name}" for name in method.declared("metrics", ())] if ":" not in method.name else []
        if offered and metric not in offered:
            raise InputError(unknown("search.metric", metric, offered))
        return metric

    def _known_sign(self, metric: str) -> int | None:
        if self.spec.search.mode:
            return HIGHER if self.spec.search.mode == "max" else LOWER
        if sign := Directions(dict.fromkeys(self.spec.minimize, LOWER)).known(metric):
            return sign
        reportings = [imported(name, self.spec.folders) for name in self.reports]
        return Directions({name: sign for one in reportings for name, sign in one.signs.items()}).known(metric)

    def single(self, label: str | None) -> Arm:
        """What `run` runs: an arm by name, or else `params`, with searched keys at their defaults."""
        if label is None:
            datasets = self.spec.compare.datasets if self.spec.compare else {}
            return self.arm({}, "", shared=next(iter(datasets.values()), None))
        arms = {f"{arm.dataset}/{arm.label}".lstrip("/"): arm for arm in self.named_arms if arm.label}
        if label not in arms:
            raise InputError(unknown("arm", label, arms or ["(this spec has none)"]))
        return arms[label]

    def job(self, arm: Arm, seed: int, test: bool) -> Job:
        fingerprints = arm.inputs.fingerprints(seed)
        method, settings = arm.method, arm.settings
        if earlier := settings.as_in_format_1():
            record = self.store.record(method.run_id(earlier, seed, fingerprints))
            # A run of format 1 is known by the setting that it lacks.
            if record and record.state == "done" and earlier.active().keys() - record.params.keys():
                settings = earlier
        run_id, folders = method.run_id(settings, seed, fingerprints), [str(folder) for folder in self.spec.folders]
        return Job(
            *(run_id, method.name, method.version, settings.active(), seed, fingerprints, test, folders),
            own_code=dict(method.own_code),
            isolate=self.spec.resources.isolate or method.needs_own_process,
            timeout=self.spec.timeout,
        )

    def _seeds_of_arms(self) -> Iterator[tuple[Arm, list[int], bool]]:
        """Each arm that may run, its seeds, and whether they may be tested."""
        spec = self.spec
        fresh = spec.confirm.seeds if spec.confirm else []
        one_cache = len({digest(arm.inputs.per_seed_cache()) for arm in self.probes}) == 1
        for arm in self.probes:
            if arm.inputs.per_seed_cache() is None:
                yield arm, spec.search.seeds + fresh, bool(fresh)
                continue
            yield arm, spec.search.seeds, False
            if one_cache:  # otherwise the winner decides which cache the fresh seeds need
                yield arm, fresh, True
        if spec.compare:
            yield from ((arm, spec.compare.seeds, True) for arm in self.arms)
        if self.baseline:
            yield self.baseline, fresh, True

    @functools.cached_property
    def stages(self) -> list[Stage]:
        found = {}
        for arm, seeds, test in self._seeds_of_arms():
            staged = {
                key: value for key, value in arm.settings.active().items() if STAGED in arm.settings.notes_on(key)
            }
            each_seed = arm.inputs.text_follows_seed() or arm.inputs.per_seed_cache() is not None
            for seed in seeds if each_seed else seeds[:1]:
                found[digest([arm.method.name, arm.method.version, staged, seed])] = Stage(arm, seed, test)
        return list(found.values())

    def text_jobs(self) -> list[TextJob]:
        return [job for stage in self.stages if (job := stage.arm.inputs.text_job(stage.seed))]

    def paths(self) -> list[str]:
        """The files and folders that every node must see."""
        found = set()
        for stage in self.stages:
            if isinstance(script := stage.arm.method.code, Script) and JOB_COPY not in script.folder.parts:
                found.add(str(script.folder))
            for key, value in stage.arm.settings.active().items():
                if stage.arm.settings.note_on(key, Content):
                    found.add(str(value).rpartition(":")[2])  # a library's name may lead a model's path
        return sorted(path for path in found if path.startswith("/") and os.path.exists(path))

    def check_local(self) -> None:
        for stage in self.stages:
            stage.arm.inputs.check_local()

    def check_inputs(self) -> None:
        for stage in self.stages:
            stage.arm.inputs.check(stage.seed)

    def notes(self) -> Iterator[str]:
        if ignored := frozenset.intersection(*(arm.ignored for arm in self.probes or self.arms)):
            yield f"{listing(sorted(ignored), 20)}: no effect on {self.main.method.name} with these settings"
        if self.spec.space and self._known_sign(self.objective.metric) is None:
            yield f"higher is assumed to be better for {self.objective.metric}: search.mode says which way it is"
        used = {key for arm in self.probes for key in arm.values}
        if inactive := [key for key in [*self.spec.space, *self.spec.never_active] if key not in used]:
            yield f"{listing(inactive)}: not searched, as no configuration meets the condition"
        yield from dict.fromkeys(note for arm in [*self.probes, *self.named_arms] for note in arm.inputs.notes())
        for _, findings in self.workspace.data.values():
            yield from findings.warnings[:5]
            if len(findings.warnings) > 5:
                yield f"{len(findings.warnings) - 5} more warnings: 'protosweep data check' lists them"


def _metric_of_a_script(asked: str | None, read: list[str]) -> str:
    offered = [metric for metric in read if split_of(metric) == "val"]
    if not offered:
        raise InputError("a search needs a validation metric in 'read', with 'val' as a word of its name")
    if asked is None and len(offered) > 1 and "val/score" not in offered:
        raise InputError(f"name the metric to search in search.metric: {listing(offered)}")
    metric = asked or ("val/score" if len(offered) > 1 else offered[0])
    if metric not in offered:
        raise InputError(unknown("search.metric", metric, offered))
    return metric
