"""A search as an Optuna journal, for Optuna's own tools. It is written from the store, and never read."""

import statistics
from contextlib import suppress

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from protosweep.platform.optuna.sampler import as_choice, distribution
from protosweep.store.sweep_record import Configuration, SweepRecord, is_complete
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
        self.study: optuna.Study | None = None
        self.written: dict[str, Outcome] = {}  # by the configuration's key, in the order of the journal's trials

    def start(self) -> None:
        if not self.sweep.spec.compare:
            self._write_anew(running=True)

    def changed(self, configuration: Configuration) -> None:
        if self.study is None or configuration.phase != "search":
            return
        outcome = self._outcome(configuration)
        try:
            if configuration.key not in self.written:
                self.study.add_trial(self._trial(configuration, outcome))
                self.written[configuration.key] = outcome
            elif self.written[configuration.key][0] == TrialState.RUNNING != outcome[0]:
                self.study.tell(list(self.written).index(configuration.key), outcome[1], outcome[0])
                self.written[configuration.key] = outcome
        except OSError:  # a full disk must not end the sweep from here
            self.study = None

    def close(self) -> None:
        if self.sweep.spec.compare:
            return
        if self.study is None or self.written != self._outcomes(running=False):
            self._write_anew(running=False)

    def _outcomes(self, running: bool) -> dict[str, Outcome]:
        """Before the runs start, a failed configuration is one that will be tried again."""
        found = {configuration.key: self._outcome(configuration) for configuration in self.sweep.phase("search")}
        if running:
            again = TrialState.RUNNING, None
            return {key: again if outcome[0] == TrialState.FAIL else outcome for key, outcome in found.items()}
        return {key: outcome for key, outcome in found.items() if outcome[0] != TrialState.RUNNING}

    def _write_anew(self, running: bool) -> None:
        sign, self.study = self.sweep.manifest.objective.sign, None
        self.written = self._outcomes(running)
        with suppress(OSError):
            with replacing(self.path) as temporary:
                study = optuna.create_study(
                    storage=_storage(str(temporary)),
                    study_name=self.sweep.name,
                    direction=StudyDirection.MAXIMIZE if sign > 0 else StudyDirection.MINIMIZE,
                )
                study.add_trials(self._trial(self.sweep.configurations[key], one) for key, one in self.written.items())
            if running:
                self.study = optuna.load_study(study_name=self.sweep.name, storage=_storage(str(self.path)))

    def _outcome(self, configuration: Configuration) -> Outcome:
        runs = self.sweep.runs(configuration)
        if is_complete(configuration, runs):
            metric = self.sweep.manifest.objective.metric
            return TrialState.COMPLETE, statistics.fmean(run.metrics[metric] for run in runs)
        if configuration.pruned:
            return TrialState.PRUNED, None
        if any(run.state == "failed" for run in runs) and all(run.state != "running" for run in runs):
            return TrialState.FAIL, None
        return TrialState.RUNNING, None

    def _trial(self, configuration: Configuration, outcome: Outcome) -> FrozenTrial:
        return optuna.trial.create_trial(
            state=outcome[0],
            value=outcome[1],
            params={key: as_choice(value) for key, value in configuration.values.items()},
            distributions={key: distribution(self.sweep.spec.space[key]) for key in configuration.values},
            user_attrs={"configuration": configuration.label},
        )


def _storage(path: str) -> JournalStorage:
    return JournalStorage(JournalFileBackend(path, _NoLock()))  # type: ignore[arg-type]
