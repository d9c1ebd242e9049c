"""Every packaged study, end to end at toy size, in one home so that they share runs."""

import shutil

import pytest

import protosweep
from protosweep.language import sources
from protosweep.search_spaces import studies
from protosweep.spec import load_spec
from protosweep.trainables.vision.published import published_tables
from tests import support

EXPECTED_TEXT = {
    "lgpro-main": [
        "troika | measured",
        "troika | quoted",
        "CDS-CZSL | quoted",
        "Settings that differ",
        "LGPro beats ClusPro",
        "t-SNE",
        "FPR at 95% TPR",
        "Kendall τ",
        "anchor",
        "error rates",
    ],
    "lgpro-gamma": ["by gamma"],
    "lgpro-k": ["k=adaptive | k=visual"],
    "lgpro-search": ["Unequal budgets", "The best estimate among"],
    "lgpro-variance": ["share of the variance"],
    "lgpro-stability": ["llama-3-8b | gpt-4o", "mistral-7b | itself, other seeds", "Quoted from Table 14"],
    "cgbc-main": ["± examples", "view-50 | quoted"],
}
RENDERED = ["lgpro-main", "lgpro-gamma", "lgpro-variance", "cgbc-main"]


def has_wordnet():
    try:
        return bool(sources.hypernyms("boot", 1))
    except protosweep.InputError:
        return False


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    return tmp_path_factory.mktemp("studies")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.renders] if name in RENDERED else []) for name in studies()]
)
def test_a_study_runs(name, shared_home, shapes, photos, backbones, llm, tmp_path, in_process, one_thread):
    overrides = [f"backbone={backbones['open_clip']}", "llm=openai:mock"]
    if name.startswith("cgbc"):
        overrides += [
            f"data={photos}",
            "atoms=6",
            "composites=60",
            "test_images=3",
            "augmix=false",
            "compare.seeds=[0]",
        ]
    else:
        overrides += [f"data={shapes}", "tuning=heads", "epochs=1"]
        overrides += (
            ["search.trials=3", "search.seeds=[0]", "confirm.seeds=[5]"]
            if name == "lgpro-search"
            else [f"compare.seeds={[0, 1] if name in EXPECTED_TEXT else [0]}"]
        )
    if name == "lgpro-cross-dataset":
        other = shutil.copytree(shapes, tmp_path / "other")
        (other / "labels.csv").write_text((other / "labels.csv").read_text().replace(",star,", ",starfish,"))
        overrides.append(f"test_data={other}")
    if name == "lgpro-stability":
        overrides += [
            "compare.arms.llama-3-8b.llm=openai:llama",
            f"compare.arms.vit-b-32.backbone={backbones['hf_clip']}",
        ]
    if name == "lgpro-main":
        overrides += ["compare.arms.gipcol.hidden=8", "compare.arms.plid.m=2", "compare.arms.plid.views=2"]
        overrides.append("compare.arms.cams.blocks=2")
    if name == "lgpro-text-sources" and not has_wordnet():
        overrides.append("compare.arms.wordnet=null")
    result = protosweep.sweep(name, *overrides, home=shared_home)
    assert result.finished, result.failed
    report = result.report.with_suffix(".md").read_text()
    assert not [text for text in [*EXPECTED_TEXT.get(name, []), "To rerun this"] if text not in report]
    assert "http://" not in result.report.read_text().replace("http://127.0.0.1", "")


def test_the_seeds_that_differ_from_a_papers_are_not_those_of_zero_shot(tiny, in_process, one_thread):
    params = [f"{key}={value}" for key, value in tiny["params"].items() if key in ("data", "backbone", "tuning")]
    arms = ["compare.only=[clip,cluspro]", "compare.seeds=auto", "compare.max_seeds=6"]
    result = protosweep.sweep("lgpro-main", *params, "epochs=1", *arms)
    assert "| seeds | 3 | 6 |" in result.report.with_suffix(".md").read_text()


@pytest.mark.parametrize("name", studies())
def test_plan_needs_no_data_or_weights_and_lists_them(name):
    forecast = protosweep.plan(name)
    assert forecast.runs > forecast.cached == 0 and forecast.refusal is None
    assert any("does not exist" in line for line in forecast.missing)


def test_plan_exits_0_for_what_can_be_fetched_and_2_for_a_wrong_path():
    assert "protosweep data get cgqa" in support.cli_here("plan", "lgpro-main").stdout
    assert "no/such" in support.cli_here("plan", "lgpro-main", "data=no/such", status=2).stderr


def test_published_tables_fit_their_studies():
    for name, table in published_tables().items():
        arms = load_spec(name).compare.arms
        assert all(arm in arms for claim in table.get("claims", []) for arm in claim[1:3])
        assert all(len(row) == len(table["metrics"]) for rows in table["figures"].values() for row in rows.values())


@pytest.mark.skipif(not has_wordnet(), reason="WordNet's data is absent")
def test_hypernyms():
    assert "sandals, a kind of shoe" in sources.hypernyms("sandals", 8)
    assert sources.hypernyms("xqzv", 8) == ["xqzv"]
