"""A method that is a command line."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from protosweep.errors import InputError, RunError, listing, unknown
from protosweep.runs.attempt import Attempt, conclude
from protosweep.runs.method import Method
from protosweep.runs.readers.readings import Readings
from protosweep.runs.sandbox.project import SOURCE_SUFFIXES, suffix_of
from protosweep.runs.sandbox.project_inputs import ProjectInputs
from protosweep.runs.script.command_line import keys_of_options
from protosweep.runs.script.script import Script, files_of_run, with_run_values
from protosweep.runs.script.script_run import ScriptRun
from protosweep.search_spaces.space import Space, ends, is_active, only_active
from protosweep.spec import Spec
from protosweep.spec.metric_names import split_of
from protosweep.spec.nesting import ABSENT, leaves
from protosweep.store import Record, RunFolder, Store
from protosweep.system.files import digest
from protosweep.trainables.core import Inputs, Settings, Workspace

NO_SEED = "the script is not given its seed, so its runs may be duplicates: put {seed} in the command or in params"


class CommandMethod(Method):
    code: Script

    def run(self, attempt: Attempt, settings: Settings) -> Iterator[None]:
        script, record = self.code, attempt.record
        run = ScriptRun(script, attempt, settings)
        yield from run.run()
        sources = [script.snapshot.source_of(path) for path in run.sources if suffix_of(path) in SOURCE_SUFFIXES]
        if not script.is_given_its_seed(settings.active(), sources):
            record.marks.append(NO_SEED)
        try:
            _conclude(record, run.readings, attempt.folder)
        except RunError as error:
            raise run.failure(str(error)) from None

    def read_again(self, record: Record, store: Store) -> Record | None:
        read, folder = self.own_code.get("read", {}), store.run_folder(record.id)
        if record.own_code.get("read", {}) == read:
            return record
        again = replace(record, state="running", not_finite=[], own_code=dict(self.own_code))
        again.id, again.origin = digest([record.origin or record.id, read]), record.origin or record.id
        if stored := store.record(again.id):
            return stored if stored.state == "done" else None
        try:
            _conclude(again, Readings.of_stored_run(self.code.sources, folder, record.starts), folder)
        except RunError:
            return None
        again.move_to("done")
        return again

    def takes(self, key: str) -> bool:
        return self.code.takes(key) or (bool(self.code.config) and self.code.configured(key) is not ABSENT)

    def keeps_by_default(self, metric: str) -> bool:
        source = self.code.sources.get(metric)
        return source is None or source.keep is None

    def run_key(self, settings: Settings, seed: int, fingerprints: Mapping[str, str]) -> str:
        """It hashes what the script is given, so that the same arguments are the same run, however they are spelled."""
        script, given = self.code, {"seed": seed, "out": "{out}", "config": "{config}"}
        params = with_run_values(settings.active(), given) | dict.fromkeys(settings.replaced_by(fingerprints), "{path}")
        if not script.config:
            del given["config"]
        config = script.config and [self.own_code["config"], script.config_values(params)]
        depended_on = self.version.partition("+")[2]
        parts = [script.run_arguments(params, given), config, seed, fingerprints, depended_on]
        only_through_wandb = {key: value for key, value in leaves(params).items() if not script.takes(key)}
        return digest([*parts, only_through_wandb] if only_through_wandb and not script.config else parts)

    def inputs(self, settings: Settings, workspace: Workspace) -> Inputs:
        return ScriptInputs(settings, workspace, self.code, self.code.snapshot)

    def search_metric(self, spec: Spec) -> str:
        asked = spec.search.first_metric
        if spec.compare or not self.code.sources:
            return asked or "val/score"
        offered = [metric for metric in self.code.sources if split_of(metric) == "val"]
        if asked and any(source.kind is None for source in self.code.sources.values()):
            return asked  # PROTOSWEEP_METRICS may hold more than `read` names
        if not offered:
            raise InputError("a search needs a validation metric in 'read', with 'val' as a word of its name")
        if asked is None and len(offered) > 1 and "val/score" not in offered and spec.space:
            raise InputError(f"name the metric to search in search.metric: {listing(offered)}")
        metric = asked or ("val/score" if "val/score" in offered else offered[0])
        if metric not in offered:
            raise InputError(unknown("search.metric", metric, offered))
        return metric

    def inherited(self, params: dict[str, Any], main: Method) -> dict[str, Any]:
        own, other = self.code, main.code
        if own.config or own.uses_wandb or own.arguments == other.arguments:
            return params
        return {key: value for key, value in params.items() if own.takes(key) or not (other.config or other.takes(key))}

    def first_values(self, space: Space, given: dict[str, Any]) -> dict[str, Any]:
        """A script's config holds its defaults."""
        script = self.code
        if script.config:
            given = {key: value for key in space if (value := script.configured(key)) is not ABSENT} | given
        values = only_active(space, {key: ends(domain)[0] for key, domain in space.items()} | given)
        return {key: value for key, value in values.items() if script.takes(key) or script.uses_wandb}

    def defaults(self, space: Space, given: dict[str, Any], main: Method) -> dict[str, Any]:
        """A setting that its config lacks is left out, so that the script takes its own default."""
        script = self.code
        found = {key: value for key in space if script.config and (value := script.configured(key)) is not ABSENT}
        found = only_active(space, {key: value for key, value in found.items() if script.takes(key)} | given)
        for key, domain in space.items():
            if key not in found and is_active(domain, found) and key in script.keys - keys_of_options(script.arguments):
                raise InputError(f"it needs a value for {key}, which the command cannot leave out")
        return found

    def check(self, params: Mapping[str, Any], searched: Collection[str], varied: Mapping[str, Any]) -> None:
        self.code.check(params, searched)
        self.code.refuse_a_null_choice(varied)


def _conclude(record: Record, readings: Readings, folder: RunFolder) -> None:
    find = functools.partial(files_of_run, folder, record.params, record.seed)
    readings.read_files(folder, find)
    if missing := readings.missing():
        raise RunError(missing)
    record.history, record.steps = readings.curve()
    conclude(record, readings.results(), "val", "test")


class ScriptInputs(ProjectInputs):
    """A file outside the project that a setting names enters the run's key."""

    code: Script

    def sources(self) -> dict[str, Callable[[], str]]:
        found = super().sources()
        for key, value in leaves(self.settings.active()).items():
            for _, path in self.code.named_outside([value]) if isinstance(value, str) else ():
                if path.is_file() and key not in found:
                    digester = self.snapshot if self.snapshot.covers(path) else self.workspace.store
                    found[key] = functools.partial(digester.content_digest, path)
        return found

    def notes(self) -> list[str]:
        script, params = self.code, self.settings.active()
        if not script.is_given_its_seed(params, [self.snapshot.source_of(path) for path in script.entry_points]):
            return [f"{NO_SEED}, unless it reads PROTOSWEEP_SEED"]
        return []
