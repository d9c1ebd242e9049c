"""A search as an Optuna journal, for Optuna's own tools. It is written from the store, and never read."""

import statistics

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.study import StudyDirection

from protosweep.platform.optuna.sampler import STATES, as_choice, distribution
from protosweep.store.sweep_record import Configuration, SweepRecord, is_complete
from protosweep.system.files import replacing


class Journal:
    """A mirror that is written once, when the sweep's command ends."""

    def __init__(self, sweep: SweepRecord) -> None:
        self.sweep = sweep

    def start(self) -> None:
        """Nothing follows the sweep while it runs."""

    def changed(self, configuration: Configuration) -> None:
        """Nothing follows the sweep while it runs."""

    def close(self) -> None:
        if self.sweep.spec.compare:
            return
        direction = StudyDirection.MAXIMIZE if self.sweep.manifest.objective.sign > 0 else StudyDirection.MINIMIZE
        with replacing(self.sweep.folder / "optuna.journal") as temporary:
            storage = JournalStorage(JournalFileBackend(str(temporary)))
            study = optuna.create_study(storage=storage, study_name=self.sweep.name, direction=direction)
            study.add_trials(filter(None, map(self._trial, self.sweep.phase("search"))))

    def _trial(self, configuration: Configuration) -> optuna.trial.FrozenTrial | None:
        """None for a configuration that still has runs to come."""
        runs, value = self.sweep.runs(configuration), None
        if is_complete(configuration, runs):
            state = "complete"
            value = statistics.fmean(run.metrics[self.sweep.manifest.objective.metric] for run in runs)
        elif configuration.pruned:
            state = "pruned"
        elif any(run.state == "failed" for run in runs):
            state = "failed"
        else:
            return None
        return optuna.trial.create_trial(
            state=STATES[state],
            value=value,
            params={key: as_choice(one) for key, one in configuration.values.items()},
            distributions={key: distribution(domain) for key, domain in self.sweep.spec.space.items()},
        )
