"""A report as files: one self-contained page, the same in Markdown, and each table and figure by itself."""

import base64
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from protosweep.analysis.sigma import SigmaTable
from protosweep.reports import document, formats, standings
from protosweep.reports.document import Download, Figure, Part, Section, Term
from protosweep.reports.latex import as_latex
from protosweep.reports.method_text import method_paragraph
from protosweep.reports.overview import Overview
from protosweep.reports.terms import Glossary, statistical_terms

Files = dict[str, str | bytes]
VERDICTS_SHOWN = 4
MAX_EMBEDDED = 2_000_000  # bytes of figures and downloads in the page. The rest are linked to, beside it
LEAST_FOR_CONTENTS = 5


def _base64(content: str | bytes) -> str:
    return base64.b64encode(content.encode() if isinstance(content, str) else content).decode()


class Addresses:
    """Where the page finds each file. Files are inside it, in the order of asking, for as long as there is room."""

    def __init__(self) -> None:
        self.room = MAX_EMBEDDED

    def __call__(self, path: str, content: str | bytes, kind: str = "application/octet-stream") -> str:
        encoded = _base64(content)
        if len(encoded) > self.room:
            return path
        self.room -= len(encoded)
        return f"data:{kind};base64,{encoded}"


def _by_kind(parts: list[Part]) -> list[tuple[str, list[Part]]]:
    return [(kind, list(group)) for kind, group in itertools.groupby(parts, key=lambda part: type(part).__name__)]


@dataclass
class Report:
    """`terms` are those of the methods. `runs_csv` has a row for each run, where the table is a sweep's."""

    name: str
    table: SigmaTable
    overview: Overview
    body: list[Section]
    terms: Sequence[Term] = field(default_factory=list)
    runs_csv: str = ""

    def __post_init__(self) -> None:
        overview, table = self.overview, self.table
        self.notes = [note for note in table.notes if note not in overview.chosen]
        glossary = Glossary([*self.terms, *statistical_terms(table)])
        brief = table.in_brief()
        self.best_arms, self.verdicts = [*standings.best_arms(brief), *table.beside_the_verdict()], brief.verdicts()
        self.standings = list(standings.grids(brief))
        self.method = method_paragraph(table)
        opening = [table.opening(), overview.compared, overview.next_step, table.headline(), *self.verdicts]
        top: list[Part] = [
            *opening,
            *overview.failures,
            *self.standings,
            *overview.choices,
            *overview.chosen,
            *self.notes,
            self.method,
        ]
        self.first_terms = [part for part in glossary.explained(top) if isinstance(part, Term)]
        self.body = [Section(section.title, list(glossary.explained(section.parts))) for section in self.body]
        self.tables = {"sigma.tex": as_latex(table, self.name), "sigma.csv": formats.as_csv(table)}
        if self.runs_csv:
            self.tables["runs.csv"] = self.runs_csv

    def html(self) -> str:
        pages = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True
        )
        pages.filters |= {"base64": _base64, "by_kind": _by_kind}
        limits = {"verdicts_shown": VERDICTS_SHOWN, "least_for_contents": LEAST_FOR_CONTENTS}
        return pages.get_template("page.html").render(vars(self), address=Addresses(), **limits)

    def markdown(self) -> str:
        text, overview = document.markdown_text, self.overview
        top: list[Part] = [self.table.opening(), overview.compared, f"Next: {overview.next_step}", *overview.failures]
        blocks = [f"# {text(self.name)}", *map(document.markdown_part, filter(None, top))]
        blocks += [f"**{text(self.table.headline())}**", *map(text, self.best_arms)]
        blocks += map(document.markdown_part, [*self.standings, *overview.choices])
        blocks.append("\n".join(f"- {text(line)}" for line in self.table.verdicts() + self.table.notes))
        blocks += map(document.markdown_part, self.first_terms)
        for section in self.body:
            blocks += [f"## {section.title}", *map(document.markdown_part, section.parts)]
        return "\n\n".join(blocks) + "\n"

    def files(self) -> Files:
        """By their paths in the report's folder."""
        files: Files = {"report.html": self.html(), "report.md": self.markdown(), **self.tables}
        for part in (part for section in self.body for part in section.parts):
            if isinstance(part, Figure):
                files |= {f"figures/{part.name}.svg": part.svg, f"figures/{part.name}.pdf": part.pdf}
            elif isinstance(part, Download):
                files[part.name] = part.text
        return files
