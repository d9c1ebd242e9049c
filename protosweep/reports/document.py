"""The parts of a report, and how users' text stays text in each format."""

import csv
import io
import itertools
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from protosweep.system.tables import FORMULA_STARTS

LONG_CELL = 22
MAX_UNFOLDED = 6


@dataclass
class Grid:
    """A table of plain text. `bold` holds (row, column) places."""

    title: str
    header: list[str]
    rows: list[list[str]]
    bold: set[tuple[int, int]] = field(default_factory=set)
    folded: bool = False
    legend: str = ""

    @staticmethod
    def is_long(text: str) -> bool:
        """Such a cell may wrap, where a figure may not."""
        return len(text) > LONG_CELL

    def least_width(self) -> int:
        """In characters, with the first column and the long cells wrapped."""
        widths = []
        for name, *cells in list(zip(self.header, *self.rows, strict=False))[1:]:
            texts = [name] if self.is_long(name) else name.split()
            widths.append(max((10 if self.is_long(text) else len(text) for text in [*texts, *cells]), default=0) + 2)
        return 14 + sum(widths)


@dataclass
class Figure:
    name: str
    caption: str
    svg: str
    pdf: bytes = b""


@dataclass
class Listing:
    text: str


@dataclass
class Gallery:
    """Small JPEG pictures, each with a caption. Only the HTML page shows the pictures."""

    title: str
    pictures: list[tuple[bytes, str]]


@dataclass
class Download:
    """A file beside the report."""

    name: str
    caption: str
    text: str


@dataclass(frozen=True)
class Term:
    """It is explained after the first part whose text has `pattern`, in any case."""

    name: str
    pattern: str
    meaning: str


Part = str | Grid | Figure | Listing | Gallery | Download | Term
# These hold the user's own images, or their names, so they stay out of bundles.
PRIVATE = (Gallery, Download)


@dataclass
class Section:
    title: str
    parts: list[Part]

    @property
    def lead(self) -> list[Part]:
        """What the page shows at once. Of a long section, that is only the sentences that it starts with."""
        if sum(isinstance(part, Grid | Figure | Gallery) for part in self.parts) <= MAX_UNFOLDED:
            return self.parts
        return list(itertools.takewhile(lambda part: isinstance(part, str | Term), self.parts))


def markdown_text(text: str) -> str:
    escaped = re.sub(r"([\\`*_\[\]|~$#!])", r"\\\1", " ".join(text.split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """A spreadsheet would run a text cell that starts like a formula, so such a cell gets an apostrophe."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    for row in rows:
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell for cell in row
        )
    return out.getvalue()


def _cells(grid: Grid, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    return [
        [bold % escape(cell) if (r, c) in grid.bold else escape(cell) for c, cell in enumerate(row)]
        for r, row in enumerate(grid.rows)
    ]


def markdown_grid(grid: Grid) -> str:
    lines = [list(map(markdown_text, grid.header)), ["---"] * len(grid.header), *_cells(grid, markdown_text, "**%s**")]
    title = f"**{markdown_text(grid.title)}**\n\n" if grid.title else ""
    legend = f"\n\n{markdown_text(grid.legend)}" if grid.legend else ""
    return title + "\n".join(f"| {' | '.join(line)} |" for line in lines) + legend


def markdown_part(part: Part) -> str:
    if isinstance(part, Grid):
        return markdown_grid(part)
    if isinstance(part, Figure):
        return f"![{markdown_text(part.caption)}](figures/{part.name}.svg)\n\n{markdown_text(part.caption)}"
    if isinstance(part, Listing):
        return "\n".join(f"    {line}" for line in part.text.splitlines())
    if isinstance(part, Gallery):
        return markdown_grid(Grid(part.title, ["image"], [[caption] for _, caption in part.pictures]))
    if isinstance(part, Download):
        return f"[{part.name}]({part.name}): {markdown_text(part.caption)}"
    if isinstance(part, Term):
        return f"*{markdown_text(part.name)}*: {markdown_text(part.meaning)}"
    return markdown_text(part)


def terminal_text(parts: Iterable[Part]) -> str:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def plain(text: str, style: str = "") -> Text:
        return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text), style=style)

    out = io.StringIO()
    terminal = sys.stdout.isatty()
    console = Console(file=out, width=shutil.get_terminal_size().columns if terminal else 1000, force_terminal=terminal)
    for part in parts:
        if isinstance(part, str):
            console.print(plain(part))
        elif isinstance(part, Grid):
            table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
            for name in part.header:
                table.add_column(plain(name), overflow="fold")
            for r, row in enumerate(part.rows):
                table.add_row(*(plain(cell, "bold" if (r, c) in part.bold else "") for c, cell in enumerate(row)))
            if part.title:
                console.print(plain(part.title, "bold"))
            console.print(table, "")
    return "\n".join(line.rstrip() for line in out.getvalue().rstrip().splitlines())
