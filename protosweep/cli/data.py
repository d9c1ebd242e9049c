"""The `data` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from protosweep import api
from protosweep.cli.options import Format, Home, print_json, show
from protosweep.errors import InputError

if TYPE_CHECKING:
    from protosweep.data.check import Findings

app = typer.Typer(no_args_is_help=True, help="Download, check or split a data set.")
Root = Annotated[Path, typer.Argument(help="The data folder, or its label file.")]
ClassLevel = Annotated[int | None, typer.Option(min=1, help="Which level of nested folders holds the classes.")]


def _print(place: Path, findings: "Findings", form: str) -> None:
    lists = {"errors": findings.errors, "warnings": findings.warnings, "marks": findings.marks}
    if form == "json":
        print_json(findings.counts | lists)
    else:
        show(
            [f"{place}: " + ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in findings.counts.items())]
        )
        notes = [mark for mark in findings.marks if mark not in findings.warnings]
        for kind, lines in (("Error", findings.errors), ("Warning", findings.warnings), ("Note", notes)):
            for line in lines:
                print(f"{kind}: {line}")
    if findings.errors:
        raise InputError(
            f"{place} has {len(findings.errors)} problem(s) that stop a sweep. The first: {findings.errors[0]}"
        )


@app.command()
def check(
    root: Root,
    labels_only: Annotated[bool, typer.Option("--labels-only", help="Do not open the images.")] = False,
    class_level: ClassLevel = None,
    form: Format = "text",
    home: Home = None,
) -> None:
    """Report counts, coverage and every problem, with file and row."""
    _print(root, api.data_check(root, labels_only=labels_only, class_level=class_level, home=home), form)


@app.command()
def split(
    root: Root,
    seed: int = 0,
    group: Annotated[str | None, typer.Option(help="A column whose equal values stay in one split.")] = None,
    unseen: Annotated[float, typer.Option(help="The share of pairs kept out of training.")] = 0.3,
    held_out: Annotated[
        float, typer.Option(help="The share of a seen pair's or a class's images kept out of training.")
    ] = 0.3,
    out: Annotated[Path | None, typer.Option(help="Write labels.csv to this folder instead.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing split.")] = False,
    class_level: ClassLevel = None,
    form: Format = "text",
    home: Home = None,
) -> None:
    """Make a seeded split of pairs or classes, as a `set` column in labels.csv."""
    shares: dict[str, Any] = {"unseen": unseen, "held_out": held_out}
    made = api.data_split(
        root, seed=seed, group=group, out=out, force=force, class_level=class_level, home=home, **shares
    )
    _print(*made, form)


@app.command()
def get(
    name: Annotated[str, typer.Argument(help="ut-zappos, mit-states, cgqa or eurosat.")],
    to: Annotated[
        Path | None, typer.Option(help="The folder: by default in the home, where a spec can name it.")
    ] = None,
    archive: Annotated[list[Path] | None, typer.Option(help="A local file to use in place of a download.")] = None,
    mirror: Annotated[str | None, typer.Option(help="A base address that serves the same file names.")] = None,
    any_size: Annotated[
        bool, typer.Option("--any-size", help="Keep it even if its counts are not the published ones.")
    ] = False,
    form: Format = "text",
    home: Home = None,
) -> None:
    """Download a benchmark, or unpack local archives, and lay it out."""
    _print(*api.data_get(name, to=to, archives=archive or (), mirror=mirror, any_size=any_size, home=home), form)
