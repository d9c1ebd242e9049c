"""The σ table goes into a paper unchanged."""

import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from protosweep.analysis.sigma import sigma_table
from protosweep.reports.latex import as_latex
from protosweep.statistics.cells import Cell
from tests.support.sweeps_to_read import ODD_NAMES

# The second has the columns of CVPR's style, which are 3.25 inches wide.
PAGES = {
    "one column": r"\documentclass{article}",
    "two columns": r"\documentclass[twocolumn]{article} \textwidth=6.8125in \columnsep=0.3125in",
}


def table(names, datasets=("",), metrics=("test/acc",), scale=1.0, seeds=5):
    draw = random.Random(0)
    cells = [
        Cell(dataset, metric, name, {str(seed): scale * draw.gauss(70 + 2 * place, 1) for seed in range(seeds)})
        for dataset in datasets
        for metric in metrics
        for place, name in enumerate(names)
    ]
    return sigma_table(cells, names[0])


def tables():
    usual = ["ClusPro", "LGPro (tuned)"]
    return [
        table(usual, metrics=["test/closed/auc", "test/open/auc"]),
        table(["plain", *ODD_NAMES], datasets=["birds", "cars & vans", "long_name_" * 6]),
        table(usual, metrics=["test/some_long_name_of_a_metric_with_100%_of_signs"], scale=1e-9),
        table(usual, scale=-1e7),
        table(usual, seeds=1),
        table([f"arm {number}" for number in range(12)], datasets=[f"set {number}" for number in range(11)]),
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("page", PAGES)
def test_it_compiles_with_nothing_sticking_out(page):
    body = "\n".join(f"Text.\n{as_latex(one, f'sweep {n}')}\n\\clearpage" for n, one in enumerate(tables()))
    Path("paper.tex").write_text(
        f"{PAGES[page]}\n\\usepackage{{booktabs}}\n\\begin{{document}}\n{body}\n\\end{{document}}"
    )
    for _ in range(2):  # the second pass resolves the labels
        done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], capture_output=True, errors="replace")
        assert done.returncode == 0, done.stdout
    assert not re.findall(r"(?:Overfull|Float too large|LaTeX Warning: (?:Label|Reference)).*", done.stdout)


def test_the_caption_states_the_seeds_the_method_states_the_test_and_a_column_has_one_precision():
    text = as_latex(table(["base", "ours", "theirs"]), "my sweep")
    caption = next(line for line in text.splitlines() if r"\caption" in line)
    method = text.partition(r"\paragraph")[2]
    assert "5 seeds" in caption and "paired t test" in method and "Holm" in method
    assert all(part in text for part in (r"\toprule", r"\midrule", r"\bottomrule", r"\label{tab:my-sweep-test-acc}"))
    rows = [line.split("&") for line in text.partition(r"\midrule")[2].splitlines() if "&" in line]
    assert len(rows) == 3
    for column in zip(*rows, strict=True):
        assert len({len(decimals) for cell in column for decimals in re.findall(r"\d\.(\d+)\b", cell)}) <= 1


def test_no_caption_has_more_than_60_words():
    marked = table(["base", "ours"])
    marked.rows[1].cell.is_tuned, marked.rows[1].cell.caveats = True, ["a caveat"]
    captions = [line for one in [marked, *tables()] for line in as_latex(one).splitlines() if r"\caption" in line]
    assert 40 < max(len(caption.split()) for caption in captions) <= 60
