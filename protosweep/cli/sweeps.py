"""Commands that start work."""

import itertools
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from protosweep import api
from protosweep.analysis.origins import origin_lines
from protosweep.cli.options import Format, Home, Name, Overrides, Spec, print_json, show
from protosweep.errors import InputError
from protosweep.reports.document import Grid
from protosweep.system.progress import duration, say, size

app = typer.Typer()
Restart = Annotated[bool, typer.Option("--restart", help="Start the name afresh. Finished runs stay in the store.")]


def print_result(result: api.SweepResult) -> None:
    from protosweep.reports.formats import render

    print(render(result.table))
    print(f"\nReport: {result.report}")


def _finish(result: api.SweepResult) -> None:
    print_result(result)
    if result.failed:
        say(
            f"{len(result.failed)} run(s) failed. 'protosweep status {result.name}' says why, "
            f"and 'protosweep retry {result.name}' runs them again."
        )
        raise typer.Exit(1)
    if not result.finished:
        say("The sweep is not finished: run its command again to go on.")


@app.command()
def init(
    source: Annotated[
        Path | None, typer.Argument(help="A script, or a W&B sweep file. Without one: a template.")
    ] = None,
    arguments: Annotated[list[str] | None, typer.Argument(help="The script's own, after --.")] = None,
    out: Annotated[Path, typer.Option(help="The spec to write.")] = Path("spec.yaml"),
    yes: Annotated[bool, typer.Option("--yes", help="Run the script briefly, without asking.")] = False,
    seconds: Annotated[float, typer.Option(help="Stop that run after this long.")] = 120,
) -> None:
    """Write a commented spec to start from."""

    def ask(command: str) -> bool:
        if sys.stdin.isatty():
            return typer.confirm(f"Run '{command}' once in a copy of the project, to see its results?", err=True)
        say("The script was not run, as nobody could be asked. With --yes, its results are found for you")
        return False

    print(api.init(source, *arguments or (), out=out, yes=yes or ask, seconds=seconds))
    say(f"Check the lines marked EDIT, and then try one run: protosweep run {shlex.quote(str(out))}")


@app.command()
def demo(
    overrides: Overrides = None,
    restart: Restart = False,
    recipe: Annotated[
        Literal["paper", "quiet"], typer.Option(help="How it trains. Quiet varies less between seeds.")
    ] = "quiet",
    home: Home = None,
) -> None:
    """Run the whole job on a small drawn data set, with no GPU or key."""
    _finish(api.demo(*overrides or (), home=home, restart=restart, recipe=recipe))


@app.command()
def sweep(
    spec: Spec,
    overrides: Overrides = None,
    budget: Annotated[str | None, typer.Option(help="Stop after this long, such as 90m or 12h.")] = None,
    restart: Restart = False,
    keep_runs: Annotated[
        bool, typer.Option("--keep-runs", help="Accept a harmless edit. One run is trained again as a check.")
    ] = False,
    home: Home = None,
) -> None:
    """Run or resume a sweep, and print its σ table."""
    overrides = list(overrides or ())
    if budget:
        overrides.append(f"budget={budget}")
    _finish(api.sweep(spec, *overrides, home=home, restart=restart, keep_runs=keep_runs))


@app.command()
def slurm(
    spec: Spec,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]... [-- SBATCH_OPTIONS]", help="Overrides, and after -- sbatch's options."),
    ] = None,
    only_print: Annotated[bool, typer.Option("--print", help="Show the script, and submit nothing.")] = False,
    home: Home = None,
) -> None:
    """Submit a sweep to Slurm. It requeues itself before the time limit."""
    overrides = list(itertools.takewhile(lambda word: not word.startswith("-"), arguments or ()))
    options = (arguments or [])[len(overrides) :]
    print(api.slurm(spec, *overrides, sbatch=options, submit=not only_print, home=home).rstrip())
    if not only_print:
        say("The job is submitted. 'protosweep status' shows how the sweep stands.")


@app.command()
def retry(
    name: Name,
    runs: Annotated[list[str] | None, typer.Argument(help="Run ids: all by default.")] = None,
    home: Home = None,
) -> None:
    """Run a sweep's failed runs again, and nothing else."""
    _finish(api.retry(name, *runs or (), home=home))


@app.command()
def plan(spec: Spec, overrides: Overrides = None, form: Format = "text", home: Home = None) -> None:
    """Check a spec, and say what it would run and cost."""
    found = api.plan(spec, *overrides or (), home=home)
    if form == "json":
        print_json(asdict(found))
    else:
        print(f"{found.name}: {found.configurations} configurations, at most {found.runs} runs")
        print(f"Cache hits: {found.cached}; to train: {found.runs - found.cached}")
        calls = f"{found.llm_calls}, if the model follows its prompt" if found.llm_calls else "0"
        print(f"LLM calls to come: {'unknown until nothing is missing' if found.missing else calls}")
        if found.seconds is None:
            print("Time and disk: unknown until a run of each kind has finished here")
        elif found.based_on_runs:
            print(
                f"Time: about {duration(found.seconds)} of one trial at a time, from {found.based_on_runs} earlier runs"
            )
            print(f"Disk: about {size(found.disk_bytes or 0)}")
        for kind, lines in (("Missing", found.missing), ("Note", found.notes)):
            for line in lines:
                print(f"{kind}: {line}")
    if found.refusal:
        raise InputError(found.refusal)


@app.command()
def run(
    spec: Spec,
    overrides: Overrides = None,
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1)] = 0,
    test: Annotated[bool, typer.Option("--test", help="Score the test split too.")] = False,
    arm: Annotated[str | None, typer.Option(help="Which arm of a comparison.")] = None,
    form: Format = "text",
    home: Home = None,
) -> None:
    """Do one run in this process, without Ray."""
    record = api.run(spec, *overrides or (), seed=seed, test=test, arm=arm, home=home)
    if form == "json":
        print_json(asdict(record))
    else:
        rows = [[name, f"{value:.4g}"] for name, value in sorted(record.metrics.items())]
        notes = [*origin_lines(record.metrics, record.found), *(f"Note: {mark}" for mark in record.marks)]
        show([Grid(f"Run {record.id}", ["metric", "value"], rows), *notes])


@app.command()
def describe(
    spec: Spec,
    overrides: Overrides = None,
    export: Annotated[Path | None, typer.Option(help="Copy the bank to this file.")] = None,
    source: Annotated[Path | None, typer.Option("--import", help="Take the bank's text from this file.")] = None,
    form: Format = "text",
    home: Home = None,
) -> None:
    """Generate only the text bank, or import or export one."""
    banks = api.describe(spec, *overrides or (), home=home, export_to=export, import_from=source)
    if form == "json":
        print_json({"banks": banks})
        return
    for bank in banks:
        cost = "" if bank["cost"] is None else f", cost {bank['cost']:.4g}"
        tokens = f"{bank['prompt_tokens']:,} tokens in, {bank['completion_tokens']:,} out"
        print(
            f"{bank['path']}\n  {bank['llm']} at temperature {bank['temperature']}: {bank['calls']} calls, "
            f"{tokens}{cost}"
        )
