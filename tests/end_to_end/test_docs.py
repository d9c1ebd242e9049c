"""The manual's commands are run, and its generated page and links are checked."""

import os
import re
import runpy
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

import protosweep
from protosweep.cli import app
from protosweep.search_spaces import FOLDER
from protosweep.spec import load_spec
from tests import support
from tests.support import blocks, commands, toy

DOCS = support.REPOSITORY / "docs"
GUIDES = ["../README.md", "install.md", "tutorial.md", "photos.md", "reproduce.md", "cluster.md", "table.md"]
# A command in a `sh` block is run by a test here, in test_slurm.py or in test_nodes.py. These are the others.
IN_CONSOLE_BLOCKS = {
    "protosweep demo": "test_the_demo below, with small models, and tests/installs.py with the real ones",
    "uv sync": ".ci/run",
    "uv run pytest": ".ci/run",
    "pip install --no-compile ./skinny": "tests/installs.py",
    "uv venv && uv pip install --torch-backend cpu": "never: it needs PyTorch's own index",
    "ray get-auth-token": "never: it would replace the token of whoever runs the tests",
    "ray start --head": "servers.Nodes, with ports and a folder of its own",
    "aws ": "never: it needs an account",
    "uv run --extra aws ray": "never: it needs an account",
    "kubectl ": "never: it needs a cluster",
}


def follow(commands, **extra):
    """Runs the commands in this process, with `extra` arguments by command. Returns what each command printed."""
    printed = defaultdict(str)
    for program, *arguments in commands:
        if program == "cd":
            os.chdir(*arguments)
        elif program != "protosweep":
            subprocess.run([program, *arguments], check=True)
        else:
            result = CliRunner().invoke(app, [*arguments, *extra.get(arguments[0], [])], catch_exceptions=False)
            assert result.exit_code == 0, result.output
            printed[arguments[0]] += result.stdout
    return printed


@pytest.fixture
def examples():
    shutil.copytree(support.REPOSITORY / "examples", "examples")


def test_no_command_of_a_guide_is_left_out():
    unrun = [" ".join(words) for page in GUIDES for words in commands(page, "console")]
    assert [line for line in unrun if not line.startswith(tuple(IN_CONSOLE_BLOCKS))] == []


def test_the_readmes_example(examples, in_process):
    assert blocks("../README.md", "yaml") == [Path("examples/sklearn/spec.yaml").read_text()]
    printed = follow(commands("../README.md"), sweep=["search.trials=4"])["sweep"]
    header = blocks("../README.md", "text")[0].splitlines()[0]
    assert header.split() in [line.split() for line in printed.splitlines()] and "(tuned) are better" in printed


def test_each_recipe_is_a_valid_spec():
    names = [load_spec(yaml.safe_load(text)).name for text in blocks("recipes.md", "yaml")]
    assert len(set(names)) == 7


def test_the_guide_to_the_table(examples):
    printed = follow(commands("table.md"))["sigma"]
    assert all(text in printed for text in ("wider is better", "deeper is not distinguishable", r"\toprule"))


@pytest.mark.slow
def test_the_guide_for_photos(real_data, examples, backbones, llm, in_process):
    """With a tiny backbone and a mock LLM in place of the two real models."""
    shutil.copytree(real_data("fruits"), "fruits")
    support.class_folders(Path("photos"), 12)
    backbone = backbones["hf_siglip"]
    specs = dict(zip(["classes.yaml", "fruits.yaml"], blocks("photos.md", "yaml"), strict=True))
    specs["examples/photos/spec.yaml"] = (
        Path("examples/photos/spec.yaml").read_text().replace("  m: 8", "  m: 8\n  similarity: 1")
    )
    for name, spec in specs.items():
        small = spec.replace(f"hf:{support.SIGLIP}", backbone).replace("epochs: 8", "epochs: 2")
        support.write(name, small.replace(f"transformers:{support.SMOLLM}", "openai:mock"))
    printed = follow(commands("photos.md"), verify=["--backbone", backbone])
    assert all(text in printed["sweep"] for text in ("tip-adapter", "prior", "cluspro on test/closed/auc"))
    assert "image,rank,label,score\n" in printed["predict"] and "identical" in printed["verify"]


def test_the_tutorial(ray_home, unmirrored, examples):
    """With fewer seeds."""
    steps = commands("tutorial.md")
    follow(steps[:3])
    drafted, edited = (yaml.safe_load(text) for text in (Path("spec.yaml").read_text(), *blocks("tutorial.md", "yaml")))
    assert {key for key in edited if edited[key] != drafted[key]} == {"command", "space", "search"}
    support.write_spec(edited)
    printed = follow(
        steps[3:-1], sweep=["search.trials=1", "search.seeds=[0]", "confirm.seeds=[100]", support.ONE_WORKER]
    )
    assert "test/acc" in printed["sweep"] and "work/out/model.npz" in printed["show"] and "val_acc=" in printed["logs"]
    assert len(list(ray_home.home.glob("runs/*/work/out/model.npz"))) == len(ray_home.run_ids()) >= 3
    follow(steps[-1:])
    assert protosweep.status()["sweeps"] == []


@pytest.mark.slow
def test_the_guide_to_reproducing_a_paper(benchmark_server, backbones, llm, in_process):
    small = [f"backbone={backbones['open_clip']}", "llm=openai:mock", "tuning=heads", "epochs=1", "compare.seeds=2"]
    local = ["--mirror", benchmark_server.url, "--any-size"]
    printed = follow(commands("reproduce.md"), data=local, plan=small, sweep=small)
    report = Path(printed["sweep"].rpartition("Report: ")[2].strip()).read_text()
    assert all(text in report for text in ("quoted", "measured", "LGPro beats ClusPro"))


@pytest.mark.slow
def test_the_guides_recipes_for_one_machine(examples, in_process):
    support.write_spec(toy.spec())
    own = [words for words in commands("cluster.md") if words[0] == "protosweep" and words[1] != "slurm"]
    printed = follow(own, sweep=["search.trials=2"], selftest=["--only", "memory_cap"])
    assert printed["sweep"].count("Report: ") == 2 and "memory_cap" in printed["selftest"]


@pytest.mark.slow
def test_the_demo_tunes_two_methods_and_sets_them_beside_zero_shot(backbones, llm, in_process):
    small = f"backbone={backbones['hf_siglip']}", "llm=openai:mock", "epochs=1"
    result = protosweep.demo(*small, "search.trials=2", "search.seeds=1", "compare.seeds=2")
    assert result.finished and set(result.winners["LGPro"]) == {"lr", "gamma", "n", "temperature", "k"}
    assert list(dict.fromkeys(row.cell.method for row in result.table.rows)) == ["ClusPro", "LGPro", "zero-shot"]
    assert protosweep.show("demo")["method"] == "lgpro"
    assert protosweep.plan(FOLDER / "demo/demo.yaml", *small).runs == (20 + 4) * 3 + 15


def test_the_spec_reference_is_current_and_its_example_is_valid():
    assert (DOCS / "spec.md").read_text() == runpy.run_path(str(DOCS / "make_reference.py"))["reference"]()
    assert protosweep.plan(support.write("example.yaml", blocks("spec.md", "yaml")[0])).runs == 100


@pytest.mark.parametrize(
    "page", sorted([*support.REPOSITORY.glob("*.md"), *DOCS.glob("*.md")]), ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = target or page.name
        assert (page.parent / target).exists()
        if anchor:
            assert anchor in [
                re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
                for title in re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            ]


def test_the_architecture_page_names_real_files():
    tour = (DOCS / "architecture.md").read_text().partition("## The home")[0]
    named = set(re.findall(r"`(\w+/[\w/]*\.py)`", tour))
    assert named and not [name for name in named if not (support.REPOSITORY / "protosweep" / name).exists()]
