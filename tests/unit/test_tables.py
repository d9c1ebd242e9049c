"""Label and result tables as people save them, and users' text in every format."""

import contextlib
import csv
import io
import shutil
import subprocess
from pathlib import Path

import openpyxl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import protosweep
from protosweep import InputError
from protosweep.data.readers import read_dataset
from protosweep.language.bank import TextBank
from protosweep.reports import formats
from protosweep.reports.write import table_page
from protosweep.system import tables
from tests import support

RESULTS = "method,seed,auc\nNA,0,23.5\nNA,1,24.25\n007,0,25\n007,1,26.125\n"
LABELS = "image,attr,obj,set\nshots/a.png,NA,orange,train\nshots/b.png,orange,007,test\n"
SAVED = {
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: text.replace(",", ";").replace(".2", ",2").replace(".5", ",5").replace(".1", ",1"),
    "tabs": lambda text: text.replace(",", "\t"),
    "header": lambda text: text.split("\n")[0].upper().replace(",", " , ") + text[text.index("\n") :],
    "title": lambda text: "My study, first try\n\n,,\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n,,\n\n"),
    "trailing separators": lambda text: text.replace("\n", ",\n"),
    "quoted": lambda text: "\n".join('"' + line.replace(",", '", "') + '"' for line in text.splitlines()),
    "windows paths": lambda text: text.replace("/", "\\"),
    "joined files": lambda text: text + text.split("\n")[0],
}


def saved(text, how, name):
    if how != "xlsx":
        Path(f"{name}.csv").write_bytes(SAVED.get(how, str)(text).encode())
        return Path(f"{name}.csv")
    book = openpyxl.Workbook()
    book.active.append(["A cover sheet"])
    sheet = book.create_sheet()
    for row in csv.reader(io.StringIO(text)):
        sheet.append([float(cell) if cell[0] in "12" else cell for cell in row])
    book.save(f"{name}.xlsx")
    return Path(f"{name}.xlsx")


@pytest.mark.parametrize("how", ["clean", *SAVED, "xlsx"])
def test_saved_forms_give_the_clean_result(how):
    rows = protosweep.sigma(saved(RESULTS, how, "results"), "NA").rows
    assert [(row.cell.method, row.cell.values) for row in rows] == [
        ("NA", {"0": 23.5, "1": 24.25}),
        ("007", {"0": 25, "1": 26.125}),
    ]
    examples = read_dataset(saved(LABELS, how, "labels")).examples
    assert [one[:3] for one in examples] == [
        ("shots/a.png", ("NA", "orange"), "train"),
        ("shots/b.png", ("orange", "007"), "test"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RESULTS + "NA,1.0,3\n", "row 6 repeats the method 'NA' with seed 1, as in .*row 3"),
        ('method,seed,auc\nNA,0,"1,234"\n', "row 2: '1,234' in column 'auc' is ambiguous"),
        ("method;seed;auc\nNA;0;1.234\nNA;1;2,5\n", "row 2: '1.234' in column 'auc' is ambiguous"),
        ("method,seed,auc\nNA,0,23,5\n", "row 2 has more cells"),
        (RESULTS + "NA,2,good\n", "row 6: 'good' in column 'auc' is not a number"),
        (RESULTS.replace("seed", "sead"), "'seed' is missing"),
        (RESULTS.replace("auc", "Seed"), "'seed' twice"),
        (RESULTS + "na.,3,1\n", "row 6: is the method 'na.' the 'NA' of row 2"),
        (RESULTS + ",3,1\n", "row 6: the method is empty"),
        (RESULTS.replace("NA", "N/A"), "unknown baseline 'NA'"),
        ("method,seed," + ",".join(map(str, range(2000))), "limit of 1,000 columns"),
    ],
    ids=range(11),
)
def test_bad_results_name_their_row(text, message):
    with pytest.raises(InputError, match=message):
        protosweep.sigma(saved(text, "clean", "results"), "NA")


def test_the_row_limit(monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 4)
    with pytest.raises(InputError, match="limit of 4 rows"):
        protosweep.sigma(saved(RESULTS, "clean", "results"), "NA")


@settings(max_examples=300)
@given(
    st.sampled_from([RESULTS, LABELS, '{"attr": {"a": ["b"]}, "replies": [], "format": 1}']),
    st.integers(0, 70),
    st.integers(0, 6),
    st.text(',;\t"\n\r\0.e-9[]{}:²\\/', max_size=6),
)
@example(RESULTS, 21, 4, "9e999")
@example(RESULTS, 21, 4, "9e307")
@example(LABELS, 20, 0, "\0")
def test_damaged_files_are_read_or_refused(text, at, cut, noise):
    path = saved(text[:at] + noise + text[at + cut :], "clean", "labels")
    for read in (
        lambda: formats.render(protosweep.sigma(path, "NA")),
        lambda: protosweep.data_check(path),
        lambda: TextBank.read(path),
    ):
        with contextlib.suppress(InputError):
            assert read()


NAMES = ["<b>", "a_b & 50%", "=1+1", "[red]x[/red]", "$\\frac{|}$", "*x^~#"]


@pytest.fixture
def awkward():
    with open("results.csv", "w", newline="") as file:
        rows = [
            [name, seed, "<i>set", index + seed**2 / (index + 1)]
            for index, name in enumerate(NAMES)
            for seed in range(3)
        ]
        csv.writer(file).writerows([["method", "seed", "dataset", "top_1 %"], *rows])
    return protosweep.sigma("results.csv", "<b>")


def test_names_stay_text(awkward):
    assert all(name in formats.render(awkward) for name in NAMES)
    page = table_page("<script>", awkward)
    assert "&lt;b&gt;" in page and not any(tag in page for tag in ("<b>", "<i>", "<script>"))
    markdown = formats.render(awkward, "markdown")
    assert "&lt;b&gt;" in markdown and r"a\_b &amp; 50%" in markdown and r"\$\\frac{\|}\$" in markdown
    assert r"a\_b \& 50\%" in formats.render(awkward, "latex")
    rows = list(
        csv.DictReader(io.StringIO(support.cli("sigma", "results.csv", "--baseline", "<b>", "--format", "csv").stdout))
    )
    assert [row["method"] for row in rows][:3] == ["<b>", "a_b & 50%", "'=1+1"]
    assert list(rows[0])[:9] == ["dataset", "metric", "method", "n", "mean", "sd", "delta", "delta_sigma", "p"]


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="pdflatex or pdftotext is absent"
)
def test_the_latex_table_compiles(awkward):
    body = formats.render(awkward, "latex")
    support.write(
        "paper.tex", f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{body}\n\\end{{document}}"
    )
    subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"], check=True, capture_output=True
    )
    text = subprocess.run(["pdftotext", "paper.pdf", "-"], check=True, capture_output=True, text=True).stdout
    assert all(part in text for part in ("<b>", "& 50%", "=1+1", "[red]x[/red]"))


def test_sigma_reads_anyones_mlflow_experiment(store, empty_mirror):
    from protosweep.platform.mlflow.client import MlflowClient

    client = MlflowClient(f"sqlite:///{shutil.copy(empty_mirror, store.home)}")
    experiment = client.create_experiment("theirs")
    for model, seed, value, status in [
        ("a", 0, 1, "FINISHED"),
        ("a", 1, 9, "FAILED"),
        ("a", 1, 2, "FINISHED"),
        ("b", 0, 5, "FINISHED"),
        ("b", 1, 7, "KILLED"),
    ]:
        run = client.create_run(experiment).info.run_id
        client.log_param(run, "model", model)
        client.log_param(run, "seed", seed)
        client.log_metric(run, "acc", value)
        client.set_terminated(run, status)
    rows = protosweep.sigma("mlflow:theirs", "a", method_key="model").rows
    assert {row.cell.method: row.summary and row.summary.mean for row in rows} == {"a": 1.5, "b": None}
    with pytest.raises(InputError, match="did you mean 'theirs'"):
        protosweep.sigma("mlflow:their", "a")
