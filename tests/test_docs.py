"""The manual's commands are run, and its generated page and links are checked."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

import protosweep
from protosweep.cli import app
from tests import support

DOCS = support.REPOSITORY / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.mark.slow
def test_the_guide_for_photos(real_data, backbones, llm, in_process):
    """As written, with a tiny backbone and a mock LLM in place of the two real models."""
    shutil.copytree(real_data("fruits"), "fruits")
    (spec,) = blocks("photos.md", "yaml")
    support.write(
        "fruits.yaml",
        spec.replace(f"hf:{support.SIGLIP}", backbones["hf_siglip"]).replace(
            f"transformers:{support.SMOLLM}", "openai:mock"
        ),
    )
    printed = {}
    for line in "".join(blocks("photos.md", "sh")).splitlines():
        arguments = shlex.split(line)[1:] + ["--backbone", backbones["hf_siglip"]] * (" verify " in line)
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        printed[arguments[0]] = result.stdout
    assert "cluspro on test/closed/auc" in printed["sweep"]
    assert printed["predict"].startswith("image,rank,label,score\n")
    assert "identical" in printed["verify"]


def test_the_tutorial(ray_home, monkeypatch):
    """As written, with fewer seeds: each run takes seconds to import torch."""
    monkeypatch.chdir(shutil.copytree(support.REPOSITORY / "examples/script", "spirals"))
    printed = {}
    for line in "".join(blocks("tutorial.md", "sh")).splitlines():
        arguments = shlex.split(line, comments=True)[1:]
        if arguments[0] == "sweep":
            arguments += ["search.trials=1", "search.seeds=[0]", "confirm.seeds=[100]"]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        printed[arguments[0]] = result.stdout
        if arguments[0] == "init":
            drafted, edited = (
                yaml.safe_load(text) for text in (Path("spec.yaml").read_text(), *blocks("tutorial.md", "yaml"))
            )
            assert {key for key in edited if edited[key] != drafted[key]} == {"command", "space", "search"}
            support.write_spec(edited)
    assert "test/acc" in printed["sweep"] and "work/out/model.pt" in printed["show"] and "val_acc=" in printed["logs"]
    assert len(list(ray_home.home.glob("runs/*/work/out/model.pt"))) == len(ray_home.run_ids()) >= 3


@pytest.mark.slow
def test_the_demo_searches_all_four_settings_and_confirms(backbones, llm, in_process):
    result = protosweep.demo(f"backbone={backbones['hf_siglip']}", "llm=openai:mock", "epochs=1")
    assert result.finished and set(result.winner) == {"gamma", "n", "temperature", "k"}
    assert [sum(run["phase"] == phase for run in result.runs) for phase in ("search", "confirm")] == [18, 10]
    assert result.table.baseline == "cluspro"


def test_the_spec_reference_is_current_and_its_example_is_valid():
    assert (DOCS / "spec.md").read_text() == runpy.run_path(str(DOCS / "make_reference.py"))["reference"]()
    assert protosweep.plan(support.write("example.yaml", blocks("spec.md", "yaml")[0])).runs == 100


@pytest.mark.parametrize(
    "page", [support.REPOSITORY / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]+)(?:#([^)]*))?\)", page.read_text()):
        assert (page.parent / target).exists()
        if anchor:
            assert anchor in [
                title.lower().replace(" ", "-")
                for title in re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            ]


def test_the_architecture_page_names_real_files():
    tour = (DOCS / "architecture.md").read_text().partition("## The home")[0]
    named = set(re.findall(r"`(\w+/[\w/]*\.py)`", tour))
    assert named and not [name for name in named if not (support.REPOSITORY / "protosweep" / name).exists()]
