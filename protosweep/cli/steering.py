"""Commands that show what sweeps and runs are doing, and that stop or remove them."""

import json
import sys
import time
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from protosweep import api
from protosweep.analysis.numbers import estimate_texts
from protosweep.analysis.origins import origin_lines
from protosweep.cli import options
from protosweep.cli.options import Format, Home, Name, print_json
from protosweep.errors import WorkError
from protosweep.reports.document import Grid, Part
from protosweep.spec.nesting import leaves
from protosweep.statistics.stats import Estimate
from protosweep.store.records import Found
from protosweep.system.progress import duration, say, size

app = typer.Typer()
RunName = Annotated[str, typer.Argument(help="A run's id or its start, or a sweep's name for its choice.")]
SHOWN_RUNS, SHOWN_LEADERS, SHOWN_FILES = 30, 10, 40
WATCH_EVERY_SECONDS = 2
CLEAR_SCREEN = "\x1b[H\x1b[2J"


def _text(value: Any, digits: int = 6) -> str:
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return "–" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _sweeps_grid(sweeps: list[dict[str, Any]]) -> Grid:
    counts = ["name", "done", "running", "waiting", "failed", "pruned", "skipped"]
    rows = [
        [
            *(str(sweep[key]) for key in counts),
            f"{sweep['best']['estimate']:.4g}" if sweep["best"] else "–",
            f"up to about {duration(sweep['seconds_left'])}" if sweep["seconds_left"] else "–",
            f"is running on {sweep['driver_host']}" if sweep["driver"] == "is running" else _text(sweep["driver"]),
        ]
        for sweep in sweeps
    ]
    return Grid("", [*counts, "best so far", "time left", "driver"], rows)


def _one_sweeps_grids(sweep: dict[str, Any], runs: list[dict[str, Any]]) -> Iterator[Grid]:
    board = sweep["leaderboard"]
    leaders = [row for place, row in enumerate(board) if place < SHOWN_LEADERS or row["phase"] != "search"]
    if leaders:
        rows = []
        for row in leaders:
            half = row["interval"][1] - row["estimate"] if row["interval"] else None
            (estimate,) = estimate_texts([Estimate(row["estimate"], half)])
            rows.append([row["label"], row["phase"], estimate, row["seeds"], row["run"][:10]])
        header = ["configuration", "phase", "estimate [95% interval]", "seeds", "a run"]
        yield Grid(f"Leaderboard: {sweep['metric']}", header, rows)
    shown = sorted(runs, key=lambda run: (run["state"] not in ("failed", "running"), run["phase"]))[:SHOWN_RUNS]
    if shown:
        rows = [
            [
                *(str(run[key]) for key in ("id", "phase", "label", "seed", "state", "epochs")),
                _text(run["metrics"].get(sweep["metric"])),
            ]
            for run in shown
        ]
        header = ["run", "phase", "configuration", "seed", "state", "epochs", sweep["metric"]]
        yield Grid(f"{len(shown)} of {len(runs)} runs", header, rows)


def _print_status(found: dict[str, Any], of_one: bool) -> None:
    if not found["sweeps"]:
        print("There is no sweep in this home yet.")
        return
    details = _one_sweeps_grids(found["sweeps"][0], found["runs"]) if of_one else []
    options.show([_sweeps_grid(found["sweeps"]), *details])
    for sweep in found["sweeps"]:
        if sweep["runs_saved"] > 0:
            print(f"Early stopping saved '{sweep['name']}' the training of {sweep['runs_saved']:.1f} runs.")
    failures: dict[str, list[dict[str, Any]]] = {}
    for run in found["runs"]:
        if run["state"] == "failed":
            failures.setdefault(run["error"].strip().splitlines()[-1], []).append(run)
    for reason, runs in list(failures.items())[:5]:
        others = f" and {len(runs) - 1} more" if len(runs) > 1 else ""
        print(f"\nWhy {runs[0]['id']}{others} failed:\n{runs[0]['error'].rstrip() if of_one else reason}")


@app.command()
def status(
    name: Annotated[str | None, typer.Argument(help="A sweep: all by default.")] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep showing it until no driver runs.")] = False,
    form: Format = "text",
    home: Home = None,
) -> None:
    """Show the leaderboard, the time left, and what has failed and why."""
    shown = None
    while True:
        found = api.status(name, home=home)
        if found != shown:
            if form == "json":
                print_json(found)
            else:
                if watch and sys.stdout.isatty():
                    print(CLEAR_SCREEN, end="")
                _print_status(found, of_one=bool(name))
            sys.stdout.flush()
        if not watch or not any(sweep["driver_running"] for sweep in found["sweeps"]):
            return
        shown = found
        time.sleep(WATCH_EVERY_SECONDS)


@app.command()
def show(run: RunName, form: Format = "text", home: Home = None) -> None:
    """Show one run's settings, metrics and files."""
    found = api.show(run, home=home)
    if form == "json":
        print_json(found)
        return
    epochs = len(found["history"])
    parts: list[Part] = [
        f"Run {found['id']}: {found['method']}, seed {found['seed']}, {found['state']}, "
        f"{epochs} epoch(s) in {duration(found['seconds'])}",
        *(f"In {use['sweep']}: {use['label']} ({use['phase']})" for use in found["sweeps"]),
        *(f"Note: {mark}" for mark in found["marks"]),
        "",
    ]
    for kind, values in (("setting", leaves(found["params"])), ("metric", found["metrics"])):
        if values:
            parts.append(Grid("", [kind, "value"], [[key, _text(value)] for key, value in values.items()]))
    parts += origin_lines(found["metrics"], {metric: Found(**one) for metric, one in found["found"].items()})
    files = [[name, size(count)] for name, count in found["files"].items()]
    more = [[f"and {len(files) - SHOWN_FILES} more", ""]] if len(files) > SHOWN_FILES else []
    options.show([*parts, Grid(found["folder"], ["file", "size"], files[:SHOWN_FILES] + more)])
    if found["error"]:
        print(f"\n{found['error'].rstrip()}")


@app.command()
def logs(
    run: RunName,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the run ends.")] = False,
    home: Home = None,
) -> None:
    """Print a run's output."""
    for piece in api.logs(run, follow=follow, home=home):
        print(piece, end="", flush=True)


@app.command()
def diff(
    one: Annotated[str, typer.Argument(help="A run or a sweep.")],
    other: Annotated[str, typer.Argument(help="Another.")],
    form: Format = "text",
    home: Home = None,
) -> None:
    """Show what differs between two runs, or between two sweeps."""
    found = api.diff(one, other, home=home)
    if form == "json":
        print_json(found)
    else:
        rows = [[key, *map(_text, values)] for key, values in found.items()]
        options.show([Grid("", ["", one, other], rows) if rows else "Nothing differs."])


@app.command()
def stop(name: Name, home: Home = None) -> None:
    """Stop a sweep at its checkpoints, from any node. Its own command goes on from there."""
    if not api.stop(name, home=home):
        raise WorkError(f"'{name}' has been asked to stop, and has not reached a checkpoint yet")
    say(f"'{name}' is not running now")


@app.command()
def rm(
    name: Name,
    runs: Annotated[
        bool, typer.Option("--runs", help="Also its runs that no other sweep uses, with their files.")
    ] = False,
    home: Home = None,
) -> None:
    """Remove a sweep and its MLflow experiment."""
    removed = api.rm(name, runs=runs, home=home)
    say(f"Removed '{name}'" + (f" and {len(removed)} run(s)" if runs else ". Its runs stay in the store"))
