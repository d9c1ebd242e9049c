"""From a spec to validated configurations and jobs. Every check here comes before any long work."""

import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from protosweep.data import catalog
from protosweep.environment import usable_cores
from protosweep.errors import InputError, listing, unknown
from protosweep.files import digest
from protosweep.hub import holds_model
from protosweep.language.engines import split_name
from protosweep.language.generate import TextJob
from protosweep.search_spaces import studies
from protosweep.search_spaces.space import Range, probes
from protosweep.spec import Spec
from protosweep.store import Store
from protosweep.trainables.methods import Method, deciding, has_classes, load_method
from protosweep.trainables.protocol import FreeSettings, Settings
from protosweep.trainables.runner import Job
from protosweep.trainables.vision import VisionSettings
from protosweep.trainables.workspace import Workspace


@dataclass(frozen=True)
class Arm:
    """A method with all its settings. `given` are the keys that the spec set."""

    method: Method
    settings: Settings
    given: frozenset[str]
    values: dict[str, Any]
    label: str = ""
    dataset: str = ""


class Plan:
    def __init__(self, spec: Spec, store: Store, download: bool = True) -> None:
        self.spec, self.store = spec, store
        threads = min(max(int(spec.resources.cpu or 1), 1), usable_cores())
        self.workspace = Workspace(store, spec.resources.gpu != 0, threads, download)
        self._methods: dict[tuple[str, str], Method] = {}
        self.arms: list[Arm] = []
        self.probes: list[Arm] = []
        self.baseline: Arm | None = None
        if spec.compare:
            for dataset, shared in (spec.compare.datasets or {"": {}}).items():
                self.arms += [self.arm(own, label, dataset, shared) for label, own in spec.compare.arms.items()]
        else:
            self._read_space()
        if spec.confirm and spec.confirm.baseline is not None:
            self.baseline = self.arm(spec.confirm.baseline, "baseline")
        self.main = (self.probes or self.arms)[0]
        self._check_one_protocol()
        schema = self.main.method.schema
        self.metric = spec.search.metric or f"val/{(schema.HEADLINE or ['score'])[0]}"
        if spec.published and spec.published not in studies():
            raise InputError(unknown("published table", spec.published, studies()))
        if schema.METRICS and schema.__module__.startswith("protosweep.") and self.metric[4:] not in schema.METRICS:
            raise InputError(unknown("search.metric", self.metric, [f"val/{name}" for name in schema.METRICS]))

    def _check_one_protocol(self) -> None:
        first: dict[str, Arm] = {}
        for arm in self.arms or [self.main, *filter(None, [self.baseline])]:
            other = first.setdefault(arm.dataset, arm)
            for key in arm.settings.PROTOCOL_KEYS & other.settings.PROTOCOL_KEYS:
                if getattr(arm.settings, key) != getattr(other.settings, key):
                    raise InputError(
                        f"'{arm.label}' has another {key} than the arms beside it, so they cannot be compared: "
                        "set it in params, or list data sets under compare.datasets"
                    )

    def _read_space(self) -> None:
        space = self.spec.space
        schema = self._method(self.spec.method, self.spec.params).schema
        for key, domain in space.items():
            field = schema.model_fields.get(key)
            if isinstance(domain, Range) and key in schema.STAGE_KEYS and schema is not FreeSettings:
                raise InputError(f"space.{key} must be a list: what it decides is prepared before the search starts")
            if isinstance(domain, Range) and field and domain.type is None and "float" not in str(field.annotation):
                space[key] = domain.model_copy(update={"type": "int"})
        crossed = {key for key in space.keys() & schema.STAGE_KEYS if isinstance(space[key], list)}
        self.probes = [self.point(values) for values in probes(space, crossed)]
        for arm in self.probes if space else ():
            arm.settings.check_search(set(space), self.workspace)

    def _method(self, name: str, params: dict[str, Any]) -> Method:
        data = self._place(str(params.get("data", ""))) if name == "clip" else ""
        if (name, data) not in self._methods:
            self._methods[name, data] = load_method(
                name, self.spec.folders, name == "clip" and has_classes({"data": data})
            )
        return self._methods[name, data]

    def _place(self, text: str, must_exist: bool = False) -> str:
        """An absolute path, as a job's working directory is a temporary copy."""
        path = Path(text).expanduser()
        known = self.store.home / "data" / text
        places = [*(folder / path for folder in self.spec.folders), known]
        if not text or (found := next((place for place in places if os.path.exists(place)), None)) is None:
            listed = text in catalog.COMPOSITIONAL or text in catalog.CLASSIFICATION
            return text if must_exist or not text else str(known if listed else os.path.abspath(places[0]))
        return os.path.abspath(found)

    def _absolute(self, key: str, value: Any, schema: type[Settings]) -> Any:
        if not isinstance(value, str) or key not in schema.PATH_KEYS | (schema.RECIPE_KEYS & {"llm"}):
            return value
        if key == "llm":
            engine, name = split_name(value)
            return value if engine == "openai" else value.removesuffix(name) + self._model_place(name)
        if key == "backbone":
            name = value.partition(":")[2].removeprefix("local-dir:")
            if named := re.fullmatch(r"(open_clip:\w[\w.-]*/)(.+)", value):  # an architecture, and perhaps a file
                checkpoint = self._place(named[2], must_exist=True)
                if os.path.isfile(checkpoint):
                    return named[1] + checkpoint
            return value.removesuffix(name) + self._model_place(name)
        return self._place(value, must_exist=schema is FreeSettings)

    def _model_place(self, name: str) -> str:
        """A name on the hub stays one, unless a folder of that name really holds a model."""
        place = self._place(name, must_exist=True)
        return place if holds_model(Path(place)) or name.startswith((".", "~", "/")) else name

    def point(self, values: dict[str, Any], label: str = "") -> Arm:
        """A configuration of the search."""
        params = self.spec.params | values
        return self._settle(self._method(self.spec.method, params), params, values, label, "")

    def arm(
        self, overrides: dict[str, Any], label: str, dataset: str = "", shared: dict[str, Any] | None = None
    ) -> Arm:
        own = {key: value for key, value in overrides.items() if key not in ("method", "params")}
        own |= overrides.get("params") or {}
        inherited = self.spec.params | (shared or {})
        home_method = self._method(self.spec.method, inherited | own)
        method = self._method(str(overrides.get("method", self.spec.method)), inherited | own)
        if method.name != home_method.name and method.schema is not FreeSettings:
            known = method.schema.model_fields.keys()
            foreign = inherited.keys() if home_method.schema is FreeSettings else home_method.schema.model_fields.keys()
            dropped = (foreign - known) | method.schema.OWN_KEYS
            inherited = {key: value for key, value in inherited.items() if key not in dropped}
        params = inherited | own
        if method.schema is FreeSettings:
            params = self.first_values(params) | params
        return self._settle(method, params, own, label, dataset)

    def single(self, label: str | None) -> Arm:
        """What `run` runs: an arm by name, or else `params`, with searched keys at their defaults."""
        arms = {f"{arm.dataset}/{arm.label}".lstrip("/"): arm for arm in [*self.arms, *filter(None, [self.baseline])]}
        if label is None:
            compare = self.spec.compare
            return self.arm({}, "", shared=next(iter(compare.datasets.values()), None) if compare else None)
        if label not in arms:
            raise InputError(unknown("arm", label, arms or ["(this spec has none)"]))
        return arms[label]

    def first_values(self, params: dict[str, Any]) -> dict[str, Any]:
        """A method without defaults needs a value for each searched key that nothing else sets."""
        space = self.spec.space.items()
        return {key: (one.ends() if isinstance(one, Range) else one)[0] for key, one in space if key not in params}

    def _settle(self, method: Method, params: dict[str, Any], values: dict[str, Any], label: str, dataset: str) -> Arm:
        resolved = {key: self._absolute(key, value, method.schema) for key, value in params.items()}
        try:
            settings = method.settings(resolved, "" if values else "params")
        except InputError as error:
            raise InputError(f"{label}: {error}" if label else str(error)) from None
        return Arm(method, settings, frozenset(params), values, label, dataset)

    def job(self, arm: Arm, seed: int, test: bool) -> Job:
        inputs = arm.settings.inputs(seed, self.workspace)
        method, settings = arm.method, arm.settings
        if earlier := settings.as_in_format_1():
            record = self.store.record(method.run_id(earlier, seed, inputs))
            if record and record.state == "done" and "precision" not in record.params:
                settings = earlier
        run_id, folders = method.run_id(settings, seed, inputs), [str(folder) for folder in self.spec.folders]
        return Job(run_id, method.name, method.version, settings.active(), seed, inputs, test, folders)

    @functools.cached_property
    def stages(self) -> list[tuple[Arm, int, bool]]:
        """One (arm, seed, test) for each distinct thing that runs need prepared."""
        spec = self.spec
        fresh = spec.confirm.seeds if spec.confirm else []
        one_cache = len({digest(arm.settings.per_seed_cache()) for arm in self.probes}) == 1
        wanted = []
        for arm in self.probes:
            if arm.settings.per_seed_cache() is None:
                wanted.append((arm, spec.search.seeds + fresh, bool(fresh)))
                continue
            wanted.append((arm, spec.search.seeds, False))
            if one_cache:  # otherwise the winner decides which cache the fresh seeds need
                wanted.append((arm, fresh, True))
        wanted += [(arm, spec.compare.seeds, True) for arm in self.arms if spec.compare]
        wanted += [(self.baseline, fresh, True)] if self.baseline else []
        found = {}
        for arm, seeds, test in wanted:
            staged = {key: value for key, value in arm.settings.active().items() if key in arm.settings.STAGE_KEYS}
            each_seed = "text" in staged.get("vary", ()) or arm.settings.per_seed_cache() is not None
            for seed in seeds if each_seed else seeds[:1]:
                found[digest([arm.method.name, staged, seed])] = arm, seed, test
        return list(found.values())

    def text_jobs(self) -> list[TextJob]:
        return [job for arm, seed, _ in self.stages if (job := arm.settings.text_job(seed, self.workspace))]

    def check_inputs(self, download: bool = True) -> None:
        """Without `download`, only what is local: a mistyped folder should not wait for a model."""
        for arm, _, _ in self.stages:
            for key, check in arm.settings.sources(self.workspace).items():
                if key != "backbone" or download:
                    check()
        for arm, seed, _ in self.stages:
            if download and "llm" not in arm.settings.active():
                arm.settings.inputs(seed, self.workspace)
            if download:
                self.prove_backbone(arm)

    def prove_backbone(self, arm: Arm) -> None:
        if isinstance(arm.settings, VisionSettings):
            self.workspace.encoder(arm.settings.backbone).prove()

    def notes(self) -> Iterator[str]:
        ignored = frozenset.intersection(*(arm.given & arm.settings.unused() for arm in self.probes or self.arms))
        if ignored:
            yield f"{listing(sorted(ignored), 20)}: no effect on {self.main.method.name} with these settings"
        for _, findings in self.workspace.data.values():
            yield from findings.warnings[:5]
            if len(findings.warnings) > 5:
                yield f"{len(findings.warnings) - 5} more warnings: 'protosweep data check' lists them"

    def identity(self) -> dict[str, Any]:
        """What may not change under one name, as flat keys. Seeds, trials, arms and resources may."""
        spec = self.spec
        found: dict[str, Any] = {"kind": "compare" if spec.compare else "search"}
        if not spec.compare:
            found |= {
                "search.metric": self.metric,
                "search.mode": spec.search.mode,
                "search.sampler": spec.search.sampler,
            }
            for key, domain in spec.space.items():
                found[f"space.{key}"] = (
                    domain.model_dump(exclude_defaults=True) if isinstance(domain, Range) else domain
                )
        for arm in self.arms or [self.main]:
            settings = arm.settings.as_in_format_1() or arm.settings
            content = {key: check() for key, check in settings.sources(self.workspace).items()}
            recipe = {key: value for key, value in settings.active().items() if key in settings.RECIPE_KEYS}
            own = {"method": arm.method.name, "the method's source": arm.method.version}
            own |= {f"params.{k}": v for k, v in (deciding(settings, content) | recipe).items() if k not in spec.space}
            own |= {f"the content of {key}": value for key, value in content.items() if key not in spec.space}
            prefix = f"[{f'{arm.dataset} {arm.label}'.strip()}] " if spec.compare else ""
            found |= {prefix + key: value for key, value in own.items()}
        return found


def changes(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """What differs between two identities. An arm that only one of them has is no change."""

    def arm_of(key: str) -> str:
        return key.rpartition("] ")[0]

    shared = set(map(arm_of, before)) & set(map(arm_of, now))
    found = []
    for key in before | now:
        if arm_of(key) in shared and digest(before.get(key)) != digest(now.get(key)):
            hashed = key.rpartition("] ")[2].startswith("the ")
            found.append(
                f"{key} changed" if hashed else f"{key} was {before.get(key, 'unset')}, now {now.get(key, 'unset')}"
            )
    return found
