"""Commands that turn runs into tables, predictions and bundles."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from protosweep import api
from protosweep.cli.options import Format, Home, Name, print_json, show
from protosweep.cli.sweeps import print_result
from protosweep.errors import InputError
from protosweep.reports.document import Grid, Part, csv_text

app = typer.Typer()
Backbone = Annotated[str | None, typer.Option(help="Where the run's backbone is now, if it has moved.")]
EXPLAINED = 5


@app.command()
def report(
    name: Name,
    others: Annotated[list[str] | None, typer.Argument(help="More sweeps, to join into one table.")] = None,
    baseline: Annotated[str | None, typer.Option(help="The arm to test against: by default the first sweep's.")] = None,
    home: Home = None,
) -> None:
    """Write the report of a sweep, or of several: HTML, Markdown, LaTeX, CSV and figures."""
    print_result(api.report(name, *others or (), baseline=baseline, home=home))


@app.command()
def sigma(
    results: Annotated[str, typer.Argument(help="A table with method, seed and metrics, or mlflow:EXPERIMENT.")],
    baseline: Annotated[str, typer.Option(help="The method that the others are tested against.")],
    metric: Annotated[list[str] | None, typer.Option(help="Only this metric. Can be repeated.")] = None,
    minimize: Annotated[list[str] | None, typer.Option(help="A metric for which lower is better.")] = None,
    maximize: Annotated[list[str] | None, typer.Option(help="A metric for which higher is better.")] = None,
    method_key: Annotated[str, typer.Option(help="The column or MLflow parameter that names the method.")] = "method",
    seed_key: Annotated[str, typer.Option(help="The column or MLflow parameter that holds the seed.")] = "seed",
    sequential: Annotated[
        bool, typer.Option("--sequential", help="Test so that seeds may be added after a look.")
    ] = False,
    margin: Annotated[float | None, typer.Option(help="A difference this small does not matter.")] = None,
    overall: Annotated[bool, typer.Option("--overall", help="Add the mean over the data sets.")] = False,
    examples: Annotated[
        str | None, typer.Option(help="A table of each run's score on each test example, or their number.")
    ] = None,
    measure: Annotated[
        list[str] | None, typer.Option(help="How a metric follows from the examples' predictions, as in f1=macro_f1.")
    ] = None,
    form: Annotated[Literal["text", "markdown", "latex", "csv", "json", "html"], typer.Option("--format")] = "text",
    home: Home = None,
) -> None:
    """Make the σ table of anyone's results."""
    from protosweep.reports.formats import render

    lists = {"metrics": metric or (), "minimize": minimize or (), "maximize": maximize or ()}
    keys: dict[str, Any] = {"method_key": method_key, "seed_key": seed_key, **lists}
    if malformed := [pair for pair in measure or () if "=" not in pair]:
        raise InputError(f"--measure has the form metric=measure, not '{malformed[0]}'")
    keys["measures"] = dict(pair.rsplit("=", 1) for pair in measure or ())
    keys["examples"] = int(examples) if examples and examples.isdecimal() else examples
    table = api.sigma(results, baseline, sequential=sequential, margin=margin, overall=overall, home=home, **keys)
    if form == "html":
        from protosweep.reports.write import table_page

        print(table_page(Path(results).name, table))
    else:
        print(render(table, form))


@app.command()
def score(
    data: Annotated[Path, typer.Option(help="The data folder. Only its labels are read.")],
    scores: Annotated[Path, typer.Option(help="A .npy array [image, attribute, object], with names sorted.")],
    split: Literal["val", "test"] = "test",
    world: Literal["closed", "open"] = "closed",
    exact: Annotated[bool, typer.Option("--exact", help="Use every bias, not the customary 20.")] = False,
    form: Format = "text",
    home: Home = None,
) -> None:
    """Evaluate anyone's compositional scores."""
    found = api.score(data, scores, split=split, world=world, exact=exact)
    if form == "json":
        print_json(found)
    else:
        show([Grid(f"{split}, {world} world", list(found), [[f"{value:.3f}" for value in found.values()]])])


@app.command()
def predict(
    run: Annotated[str, typer.Argument(help="A run id, or a sweep's name for its choice.")],
    images: Annotated[list[Path], typer.Argument(help="Files and folders.")],
    top: Annotated[int, typer.Option(min=1, help="Guesses for each image.")] = 3,
    attr: Annotated[list[str] | None, typer.Option(help="An attribute that training never saw.")] = None,
    obj: Annotated[list[str] | None, typer.Option(help="An object that training never saw.")] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="For cgbc: the concepts that counted, and the trimmed.")
    ] = False,
    backbone: Backbone = None,
    form: Annotated[Literal["text", "json", "csv"], typer.Option("--format")] = "text",
    home: Home = None,
) -> None:
    """Give the top compositions or classes for new images."""
    found = api.predict(
        run, images, top=top, attrs=attr or (), objs=obj or (), explain=explain, backbone=backbone, home=home
    )
    if form == "json":
        print_json(found)
        return
    rows = [
        [one["image"], rank, guess["label"], guess["score"]]
        for one in found
        for rank, guess in enumerate(one["predictions"], 1)
    ]
    if form == "csv":
        print(csv_text([["image", "rank", "label", "score"], *rows]), end="")
        return
    parts: list[Part] = []
    for one in found:
        parts.append(
            f"{one['image']}: " + ", ".join(f"{guess['label']} ({guess['score']:.2f})" for guess in one["predictions"])
        )
        for kind in ("carried", "trimmed"):
            if concepts := one["predictions"][0].get(kind):
                shown = [
                    [row["concept"], f"{row['score']:.2f}", f"{row['weight']:.1%}"] for row in concepts[:EXPLAINED]
                ]
                parts.append(Grid("", [f"{kind}: {len(shown)} of {len(concepts)} concepts", "score", "weight"], shown))
    show(parts)


@app.command()
def export(
    name: Name,
    to: Annotated[Path | None, typer.Argument(help="NAME.zip by default.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a file that is not a bundle.")] = False,
    home: Home = None,
) -> None:
    """Write a relocatable bundle of a sweep."""
    print(api.export(name, to, force=force, home=home))


@app.command("import")
def import_bundle(
    bundle: Path,
    name: Annotated[str | None, typer.Option(help="Its name in this home: by default its own.")] = None,
    home: Home = None,
) -> None:
    """Add a bundle's sweep to this home, for report, status and MLflow."""
    print_result(api.import_bundle(bundle, name=name, home=home))


@app.command()
def verify(
    bundle: Path,
    run: Annotated[str | None, typer.Option(help="The run to repeat: by default the first confirmed one.")] = None,
    data: Annotated[Path | None, typer.Option(help="Where the data is.")] = None,
    test_data: Annotated[Path | None, typer.Option(help="Where a cross-dataset run's test images are.")] = None,
    backbone: Backbone = None,
    method: Annotated[str | None, typer.Option(help="Allow this module:function to run.")] = None,
    command: Annotated[str | None, typer.Option(help="Allow this script's command to run.")] = None,
    test_command: Annotated[str | None, typer.Option(help="Allow its test_command to run.")] = None,
    form: Format = "text",
    home: Home = None,
) -> None:
    """Train one of a bundle's runs again, and compare."""
    found = api.verify(
        bundle,
        run,
        data=data,
        test_data=test_data,
        backbone=backbone,
        method=method,
        command=command,
        test_command=test_command,
        home=home,
    )
    if form == "json":
        print_json(asdict(found))
    else:
        rows = [
            [name, f"{then:.6g}", "–" if now is None else f"{now:.6g}"] for name, (then, now) in found.metrics.items()
        ]
        changes = [f"Changed: {one}" for one in found.changed]
        show([Grid(f"Run {found.run}: {found.verdict}", ["metric", "bundle", "now"], rows), *changes])
    if found.verdict == "different":
        raise typer.Exit(1)
