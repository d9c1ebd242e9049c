"""Replay searches with early stopping on tables of real learning curves, and print their regrets at each cost.

The peers have their default settings. Syne Tune's needs `syne-tune` and `xgboost`.
"""

import contextlib
import datetime
import itertools
import json
import math
import multiprocessing
from types import SimpleNamespace

import numpy as np
import optuna
import threadpoolctl

from benchmarks.search import as_text, kept_in, parser_of_replays
from tests.support.curve_tables import Curves, replay

BUDGETS = (5, 10, 20, 40)
OURS = "protosweep"
DIVERGED = 1e9  # for a peer that takes no NaN


def with_a_peer(table, start):
    """`start` gives a new run's place, and a function that takes each step's value and says whether to stop."""
    runs, rows = [], set()
    while sum(share for _, share in runs) < max(BUDGETS) and len(rows) < len(table.places):
        place, hear = start()
        rows.add(row := table.nearest(place, rows))
        for step, value in zip(table.steps, table.curves[row], strict=True):
            if hear(int(step), float(value), step == table.steps[-1]):
                break
        runs.append((row, step / table.steps[-1]))
        if table.regrets(runs, [math.inf]) == [0]:  # nothing is left to find
            break
    return runs


def optunas(table, repeat, pruner):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=repeat)
    study = optuna.create_study(sampler=sampler, pruner=pruner, study_name=str(repeat))

    def start():
        trial = study.ask()

        def hear(step, value, is_last):
            trial.report(value, step)
            if is_last:
                study.tell(trial, DIVERGED if math.isnan(value) else value)
            elif math.isnan(value) or trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                return True
            return False

        return [trial.suggest_float(key, 0, 1) for key in table.space], hear

    return with_a_peer(table, start)


def rays_asha(table, repeat):
    from ray.tune.schedulers import ASHAScheduler

    scheduler = ASHAScheduler(time_attr="step", metric="loss", mode="min", max_t=int(table.steps[-1]))
    generator, numbers = np.random.default_rng(repeat), itertools.count()

    def start():
        trial = SimpleNamespace(trial_id=next(numbers))
        scheduler.on_trial_add(None, trial)

        def hear(step, value, _is_last):
            return math.isnan(value) or scheduler.on_trial_result(None, trial, {"step": step, "loss": value}) == "STOP"

        return generator.random(len(table.space)), hear

    return with_a_peer(table, start)


def syne_tunes(table, repeat):
    from syne_tune.backend.trial_status import Trial
    from syne_tune.config_space import uniform
    from syne_tune.optimizer.baselines import ASHACQR

    space, numbers = {key: uniform(0, 1) for key in table.space}, itertools.count()
    scheduler = ASHACQR(space, metric="loss", time_attr="step", max_t=int(table.steps[-1]), random_seed=repeat)
    worst = np.nanmax(table.curves)

    def start():
        trial = Trial(next(numbers), scheduler.suggest().config, datetime.datetime.now())
        scheduler.on_trial_add(trial)

        def hear(step, value, is_last):
            result = {"step": step, "loss": worst if math.isnan(value) else value}
            stops = scheduler.on_trial_result(trial, result) == "STOP" or math.isnan(value)
            if is_last:
                scheduler.on_trial_complete(trial, result)
            elif stops:
                scheduler.on_trial_remove(trial)
            return stops

        return [trial.config[key] for key in table.space], hear

    return with_a_peer(table, start)


SEARCHES = {
    OURS: lambda table, repeat: replay(table, max(BUDGETS), repeat),
    "whole runs": lambda table, repeat: replay(table, max(BUDGETS), repeat, prune=False),
    "protosweep, 8 workers": lambda table, repeat: replay(table, max(BUDGETS), repeat, workers=8),
    "whole runs, 8 workers": lambda table, repeat: replay(table, max(BUDGETS), repeat, prune=False, workers=8),
    "Ray's ASHA": rays_asha,
    "Optuna's TPE, Hyperband": lambda table, repeat: optunas(table, repeat, optuna.pruners.HyperbandPruner()),
    "Optuna's TPE, median": lambda table, repeat: optunas(table, repeat, optuna.pruners.MedianPruner()),
    "Syne Tune's ASHA-CQR": syne_tunes,
}


def replayed(job):
    name, path, repeat = job
    table = Curves.read(path)
    with threadpoolctl.threadpool_limits(1), contextlib.redirect_stdout(None):
        regrets = table.regrets(SEARCHES[name](table, repeat), BUDGETS)
    return {"search": name, "table": path.stem, "repeat": repeat, "regrets": dict(zip(BUDGETS, regrets, strict=True))}


def main():
    options = parser_of_replays(__doc__, SEARCHES).parse_args()
    names, paths, repeats = options.only or SEARCHES, sorted(options.tables.glob("*.npz")), range(options.repeats)
    options.log.touch()
    kept = kept_in(options.log)
    jobs = [(name, path, one) for one in repeats for path in paths for name in names]
    with multiprocessing.Pool() as pool, options.log.open("a", 1) as log:
        for row in pool.imap_unordered(replayed, [job for job in jobs if (job[0], job[1].stem, job[2]) not in kept]):
            print(json.dumps(row), file=log)

    kept = kept_in(options.log)
    found = {name: np.array([[kept[name, path.stem, one] for one in repeats] for path in paths]) for name in names}
    print("mean ± standard error at a cost of", *BUDGETS, "runs")
    for name, regrets in found.items():
        print(f"| {name} | {as_text(regrets)} |")
    for place, path in enumerate(paths) if {OURS, "whole runs"} <= found.keys() else ():
        print(f"{path.stem}, less whole runs: {as_text((found[OURS] - found['whole runs'])[place : place + 1])}")


if __name__ == "__main__":
    main()
