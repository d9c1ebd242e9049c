"""Arguments and output that commands share."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import typer

from protosweep.reports.document import Part

Home = Annotated[Path | None, typer.Option(help="Where state lives: PROTOSWEEP_HOME, or your data directory.")]
Spec = Annotated[str, typer.Argument(help="A YAML file, or a packaged study.")]
Overrides = Annotated[list[str] | None, typer.Argument(help="key=value, such as search.trials=50 or gamma=0.5.")]
Name = Annotated[str, typer.Argument(help="A sweep's name.")]
Format = Annotated[Literal["text", "json"], typer.Option("--format")]


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1, default=str))


def show(parts: Iterable[Part]) -> None:
    from protosweep.reports.document import terminal_text

    print(terminal_text(parts))
