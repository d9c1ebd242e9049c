"""Replay searches on tables of real training runs, and print the regret of their choices at each budget."""

import argparse
import itertools
import json
from pathlib import Path

import numpy as np
import optuna
from matplotlib.figure import Figure

from tests.support.search_tables import Table, default_search

BUDGETS = (15, 30, 45, 60, 90)
DEFAULT = "protosweep"


def suggested(trial, space):
    values = {}
    for key, choices in space.items():
        if isinstance(choices[0], str):
            values[key] = trial.suggest_categorical(key, choices)
        else:
            values[key] = choices[trial.suggest_int(key, 0, len(choices) - 1)]
    return values


def plain_optuna(sampler, table):
    """One seed, lists of numbers as ordered, and the best trial as the choice."""
    study, regrets = optuna.create_study(direction="maximize", sampler=sampler), {}
    for spent in range(1, max(BUDGETS) + 1):
        trial = study.ask()
        values = suggested(trial, table.space)
        trial.set_user_attr("values", values)
        study.tell(trial, table.score(values, 0))
        if spent in BUDGETS:
            regrets[spent] = table.regret(study.best_trial.user_attrs["values"])
    return regrets


SEARCHES = {
    DEFAULT: lambda table: default_search(table, BUDGETS),
    "protosweep, 8 workers": lambda table: default_search(table, BUDGETS, workers=8),
    "Optuna's TPE": lambda table: plain_optuna(optuna.samplers.TPESampler(seed=table.repeat), table),
    "Optuna's GPSampler": lambda table: plain_optuna(optuna.samplers.GPSampler(seed=table.repeat), table),
}


def kept_in(log):
    rows = map(json.loads, log.read_text().splitlines())
    return {(row["search"], row["table"], row["repeat"]): list(row["regrets"].values()) for row in rows}


def replay_the_rest(names, paths, repeats, log):
    for repeat, path, name in itertools.product(repeats, paths, names):
        if (name, path.stem, repeat) not in kept_in(log):
            row = {"search": name, "table": path.stem, "repeat": repeat, "regrets": SEARCHES[name](Table(path, repeat))}
            with log.open("a") as file:
                print(json.dumps(row), file=file)


def mean_and_error(regrets):
    """Over [table, repeat, budget]. The tables are fixed, so only the repeats are noise."""
    tables, repeats, _ = regrets.shape
    return regrets.mean((0, 1)), np.sqrt(regrets.var(1, ddof=1).sum(0) / repeats) / tables


def as_text(regrets):
    return " | ".join(f"{mean:.3f} ± {error:.3f}" for mean, error in zip(*mean_and_error(regrets), strict=True))


def plot(found, path):
    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, regrets in found.items():
        means, errors = mean_and_error(regrets)
        axes.errorbar(BUDGETS[: len(means)], means, errors, marker="o", ms=4, capsize=2, label=name)
    axes.set(xlabel="runs", ylabel="regret (lower is better)", xticks=BUDGETS, ylim=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def parser_of_replays(description, searches):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("tables", type=Path, help="a folder of tables")
    parser.add_argument("log", type=Path, help="keeps each replay, so that the same command goes on")
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument("--only", action="append", choices=searches)
    return parser


def main():
    parser = parser_of_replays(__doc__, SEARCHES)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    names, paths, repeats = options.only or SEARCHES, sorted(options.tables.glob("*.npz")), range(options.repeats)
    options.log.touch()
    replay_the_rest(names, paths, repeats, options.log)

    kept = kept_in(options.log)
    found = {name: np.array([[kept[name, path.stem, one] for one in repeats] for path in paths]) for name in names}
    print("mean ± standard error at", *BUDGETS, "runs")
    for name, regrets in found.items():
        print(f"| {name} | {as_text(regrets)} |")
    if DEFAULT in found:
        for name in [name for name in found if name != DEFAULT]:
            print(f"{DEFAULT} less {name}: {as_text(found[DEFAULT][..., : found[name].shape[-1]] - found[name])}")
    if options.plot:
        plot(found, options.plot)


if __name__ == "__main__":
    main()
