"""A sweep's searches as an Optuna journal, for Optuna's own tools. It is written from the store, and never read."""

import statistics
from contextlib import suppress

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from protosweep.platform.optuna.sampler import as_choice, distribution
from protosweep.store import Configuration, SweepRecord, is_complete
from protosweep.system.files import replacing

Outcome = tuple[TrialState, float | None]


class _NoLock:
    """The sweep's own lock allows one writer. Optuna's would outlive a killed driver."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        """It holds nothing."""


class Journal:
    """While the sweep runs it is only added to, as a dashboard that has it open expects."""

    def __init__(self, sweep: SweepRecord) -> None:
        self.sweep, self.path = sweep, sweep.folder / "optuna.journal"
        self.studies: dict[str, optuna.Study] = {}  # by the search's tag, while the sweep runs
        self.written: dict[str, Outcome] = {}  # by the configuration's key, in the order of the journal's trials

    def start(self) -> None:
        if self.sweep.manifest.searches:
            self._write_anew(running=True)

    def changed(self, configuration: Configuration) -> None:
        if not self.studies or configuration.phase != "search":
            return
        outcome, study = self._outcome(configuration), self.studies[configuration.search]
        try:
            if configuration.key not in self.written:
                study.add_trial(self._trial(configuration, outcome))
                self.written[configuration.key] = outcome
            elif self.written[configuration.key][0] == TrialState.RUNNING != outcome[0]:
                number = self._keys_of(configuration.search).index(configuration.key)
                # A running study takes no value for a pruned trial. It gets that when it is written anew.
                state, value = outcome[0], outcome[1] if outcome[0] == TrialState.COMPLETE else None
                study.tell(number, value, state)
                self.written[configuration.key] = state, value
        except OSError:  # a full disk must not end the sweep from here
            self.studies = {}

    def close(self) -> None:
        # The order counts too: a configuration whose file was damaged is added last.
        is_current = self.studies and list(self.written.items()) == list(self._outcomes(running=False).items())
        if self.sweep.manifest.searches and not is_current:
            self._write_anew(running=False)

    def _keys_of(self, tag: str) -> list[str]:
        return [key for key in self.written if self.sweep.configurations[key].search == tag]

    def _outcomes(self, running: bool) -> dict[str, Outcome]:
        """Before the runs start, a failed configuration is one that will be tried again."""
        found = {configuration.key: self._outcome(configuration) for configuration in self.sweep.phase("search")}
        if running:
            again = TrialState.RUNNING, None
            return {key: again if outcome[0] == TrialState.FAIL else outcome for key, outcome in found.items()}
        return {key: outcome for key, outcome in found.items() if outcome[0] != TrialState.RUNNING}

    def _write_anew(self, running: bool) -> None:
        manifest, self.studies = self.sweep.manifest, {}
        self.written = self._outcomes(running)
        direction = StudyDirection.MAXIMIZE if manifest.objective.sign > 0 else StudyDirection.MINIMIZE
        names = {one.tag: f"{self.sweep.name}/{one.title}" if one.tag else self.sweep.name for one in manifest.searches}
        with suppress(OSError):
            with replacing(self.path) as temporary:
                storage = _storage(str(temporary))
                for tag, name in names.items():
                    trials = [
                        self._trial(self.sweep.configurations[key], self.written[key]) for key in self._keys_of(tag)
                    ]
                    optuna.create_study(storage=storage, study_name=name, direction=direction).add_trials(trials)
            if running:
                storage = _storage(str(self.path))
                self.studies = {tag: optuna.load_study(study_name=name, storage=storage) for tag, name in names.items()}

    def _outcome(self, configuration: Configuration) -> Outcome:
        runs = self.sweep.runs(configuration)
        scores = [run.metrics[self.sweep.manifest.objective.metric] for run in runs if run.state == "done"]
        if is_complete(configuration, runs):
            return TrialState.COMPLETE, statistics.fmean(scores)
        if any(run.state == "failed" for run in runs) and all(run.state != "running" for run in runs):
            return TrialState.FAIL, None
        if configuration.state == "set aside":
            return TrialState.PRUNED, statistics.fmean(scores) if scores else None
        return TrialState.RUNNING, None

    def _trial(self, configuration: Configuration, outcome: Outcome) -> FrozenTrial:
        space = next(search.space for search in self.sweep.manifest.searches if search.tag == configuration.search)
        return optuna.trial.create_trial(
            state=outcome[0],
            value=outcome[1],
            params={key: as_choice(value) for key, value in configuration.values.items()},
            distributions={key: distribution(space[key]) for key in configuration.values},
            user_attrs={"configuration": configuration.label},
        )


def _storage(path: str) -> JournalStorage:
    return JournalStorage(JournalFileBackend(path, _NoLock()))  # type: ignore[arg-type]
