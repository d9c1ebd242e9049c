"""Commands for MLflow, the home and the machine."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from protosweep import api
from protosweep.cli.options import Format, Home, print_json, show
from protosweep.reports.document import Grid
from protosweep.store import Store, SweepRecord, sweep_names
from protosweep.system.progress import say, size

MAX_LINKS = 10
KEEPING_A_VIEW = (
    "To keep a link's columns after Back or a reload, click 'Override saved view'. "
    "For charts of more than ten runs, choose 'Show all runs' under the eye above the list."
)

app = typer.Typer()


@app.command()
def ui(
    name: Annotated[str | None, typer.Argument(help="A sweep to link to: the latest ones by default.")] = None,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    home: Home = None,
) -> None:
    """Serve MLflow's UI on loopback, and print a link to each sweep's runs."""
    from protosweep.platform.mlflow.ui import free_port, runs_links, ui_arguments

    store = Store(home)
    latest = sorted(sweep_names(store), key=lambda one: -(store.sweep_folder(one) / "sweep.json").stat().st_mtime)
    linked = [SweepRecord.existing(store, one) for one in ([name] if name else latest[:MAX_LINKS])]
    ui_arguments(store, port)  # it refuses a server before the long sync
    api.sync(name, home=store.home)
    wanted, port = port, free_port(port)
    if port != wanted:
        say(f"Port {wanted} is taken.")
    say(f"MLflow's UI will be at http://127.0.0.1:{port} in a few seconds. Ctrl-C stops it.")
    for sweep in linked:
        for title, link in runs_links(sweep, port).items():
            print(f"{title}: {link}", flush=True)
    say(KEEPING_A_VIEW)
    os.chdir(store.home)
    os.execv(sys.executable, [sys.executable, *ui_arguments(store, port)])


@app.command()
def sync(
    name: Annotated[str | None, typer.Argument(help="A sweep: all by default.")] = None, home: Home = None
) -> None:
    """Rebuild the MLflow mirror from the store."""
    print(f"Mirrored: {', '.join(api.sync(name, home=home)) or 'nothing'}")


@app.command("home")
def show_home(form: Format = "text", home: Home = None) -> None:
    """Show what the home holds."""
    from protosweep.sweeps.housekeeping import usage

    found = usage(Store(home))
    if form == "json":
        print_json(found)
        return
    rows = [
        [name, size(count), "yes" if name.startswith(("cache/", "private")) else ""]
        for name, count in found["bytes"].items()
    ]
    title = f"{found['home']}: {len(found['sweeps'])} sweeps, {found['runs']} runs"
    show([Grid(title, ["part", "size", "freed by clean"], rows)])


@app.command()
def clean(
    checkpoints: Annotated[
        bool, typer.Option("--checkpoints", help="Also those of unfinished runs, which then start over.")
    ] = False,
    unchosen: Annotated[
        bool, typer.Option("--unchosen", help="Also the weights and files of search runs that were not chosen.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say how much it would free.")] = False,
    home: Home = None,
) -> None:
    """Free the caches. Results, their weights, text banks and data stay."""
    from protosweep.sweeps import housekeeping

    freed = housekeeping.clean(Store(home), checkpoints, dry_run, unchosen)
    print(f"{'Would free' if dry_run else 'Freed'} {size(freed)}")


@app.command()
def doctor(form: Format = "text", home: Home = None) -> None:
    """Report versions, devices, and what is missing for vLLM."""
    from protosweep.selftests.doctor import doctor as look_at_machine

    found = look_at_machine()
    if form == "json":
        print_json(found)
        return
    rows = [*map(list, found.pop("versions").items()), ["cores", str(found.pop("cores"))]]
    rows += [[name.replace("_", " "), "; ".join(values) or "none"] for name, values in found.items()]
    show([Grid("", ["", ""], rows)])


@app.command()
def selftest(
    out: Annotated[Path, typer.Option(help="The file to attach to a bug report.")] = Path("protosweep-selftest.json"),
    minutes: Annotated[float, typer.Option(help="The time limit.")] = 10,
    only: Annotated[list[str] | None, typer.Option(help="Run only this step. It may be repeated.")] = None,
    form: Format = "text",
) -> None:
    """Check each GPU path against its CPU result, and run the GPU benchmarks."""
    from protosweep.selftests.report import selftest as run_selftest

    result = run_selftest(out, minutes=minutes, only=only or ())
    if form == "json":
        print_json(result.content())
    else:
        print(f"Device: {result.gpu or 'the CPU, as there is no GPU'}")
        for step in result.steps:
            print(f"{step.name}: {step.outcome}")
            for line in step.summary.splitlines():
                print(f"    {line}")
        if any(step.outcome == "out of time" for step in result.steps):
            print("To finish a step that ran out of time, name it with --only, or raise --minutes")
        print(f"Report: {result.path}")
    if result.failed:
        raise typer.Exit(1)
