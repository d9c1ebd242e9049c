import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import protosweep
from protosweep import InputError
from protosweep.search_spaces.space import Range
from protosweep.spec import Spec, load_spec
from protosweep.sweeps.plan import Plan
from tests import support

CLEAN = (
    "name: s\nmethod: lgpro\nparams:\n  data: d\n  lr: 0.0001\nspace:\n  gamma: {low: 0.01, high: 2.0}\n  mu: "
    "[0.5, 0.9]\n"
)


def loaded(text, *overrides):
    with open("spec.yaml", "w", newline="", encoding="utf-8", errors="surrogatepass") as file:
        file.write(text)
    return load_spec("spec.yaml", overrides)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "# a title\n---\n\n" + CLEAN.replace("\n", "  \n\n") + "confirm:\n",
        CLEAN.replace("0.0001", "1e-4").replace("0.01", "1E-2").replace("0.5", "5e-1, .5"),
    ],
)
def test_a_spec_as_people_save_it(text):
    assert loaded(text).as_written() == loaded(CLEAN).as_written()


def test_what_only_looks_like_a_number_stays_text():
    params = loaded("method: m:f\nparams: {a: 007, b: 1:30, c: 2026-01-01, 5: x, no: 1}").params
    assert params == {"a": "007", "b": "1:30", "c": "2026-01-01", "5": "x", "no": 1}


def test_overrides():
    spec = loaded(
        CLEAN,
        "search.trials=50",
        "gamma=1e-1",
        "space.k=[3, adaptive]",
        "params.lr=null",
        "budget=90m",
        "template=a: {class} #1",
    )
    assert (spec.search.trials, spec.budget, list(spec.space)) == (50, 5400, ["mu", "k"])
    assert spec.params == {"data": "d", "gamma": 0.1, "template": "a: {class} #1"}


def test_arms_may_sit_directly_in_compare():
    one = loaded("method: m:f\ncompare: {seeds: [1, 2], baseline: {x: 0}, new: {x: 1}}").compare
    assert (one.arms, one.baseline, one.seeds) == ({"baseline": {"x": 0}, "new": {"x": 1}}, "baseline", [1, 2])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("gama=1", "key 'gama': did you mean 'gamma'"),
        ("space.temprature=[1]", "did you mean 'temperature'"),
        ("search.trails=3", "unknown search key 'trails': did you mean 'trials'"),
        ("serch.trials=3", "did you mean 'search'"),
        ("method=lgpo", "did you mean 'lgpro'"),
        ("gamma=-1", "gamma should be greater than or equal to 0, not -1"),
        ("k=adaptve", "k should be a valid integer.*'adaptive'.*not 'adaptve'"),
        ("epochs=true", "epochs: true or false"),
        ("space.gamma={low: 0, high: 1, log: true}", "gamma: a log range needs low above 0"),
        ("space.mu={low: 0.5, high: 2}", "mu should be less than or equal to 1"),
        ("space.n={low: 8, high: 64}", "space.n must be a list"),
        ("space.k=[]", "k must be a list of choices"),
        ("search.metric=test/closed/auc", "the test split is sealed"),
        ("search.metric=val/closed/acu", "did you mean 'val/closed/auc'"),
        ("search.seeds=[1, 1]", "a seed is listed twice"),
        ("confirm.seeds=[2, 3]", "must be fresh"),
        ("confirm.baseline={data: other}", "cannot be compared"),
        ("search.sampler=grid", "a grid needs lists"),
        ("anchoring=literal", "that loss has no gradient"),
        ("name=../out", "cannot name a folder"),
        ("hf_token=abc", "looks like a secret"),
        ("describe.endpoint=https://me:pw@localhost/v1", "^(?!.*pw).*credentials"),
        ("data=nowhere", "the data folder .*nowhere does not exist"),
        ("method=nowhere:train", "cannot find the module 'nowhere'"),
    ],
)
def test_bad_input_gets_one_message_before_any_work(override, message, home):
    loaded(CLEAN)
    with pytest.raises(InputError, match=message):
        protosweep.sweep("spec.yaml", override)
    assert not (home / "sweeps").exists()


@pytest.mark.slow
def test_an_unavailable_model_is_named(tiny, monkeypatch):
    with pytest.raises(InputError, match="the model folder /no/model does not exist"):
        protosweep.run(tiny, "text_source=llm", "llm=transformers:/no/model")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    done = support.cli_here("run", support.write_spec(tiny), "backbone=hf:nobody/nothing", status=2)
    assert "the model 'nobody/nothing' is not available" in done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "method: clip\n", "line 9: 'method' is set twice"),
        ("method: m\nparams:\n\ta: 1", "line 3: indent with spaces"),
        ("a: !!python/object/apply:os.getcwd []", "tags are not allowed"),
        ("a: " + "[" * 100_000, "deeper than the limit|nesting depth"),
        ("a: &a [*a]", "refers to itself"),
        ("a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 15)), "expands to more"),
        ("a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 900)), "deeper than the limit"),
        ("#" * 2**21, "larger than the limit"),
        ("method: m\nsearch: {sampler: grid}\nspace: {a: {low: 0, high: 1e12, step: 1}}", "grid is larger"),
        ("method: m\nparams: {a: 1e999}", "not finite"),
        ("method: m\nparams: {a: 1_, b: \ud800}", "not UTF-8"),
    ],
    ids=lambda value: value[:20].encode(errors="replace").decode(),
)
def test_hostile_and_broken_specs(text, message):
    with pytest.raises(InputError, match=message):
        loaded(text)


KEYS = [
    *Spec.model_fields,
    *Range.model_fields,
    "arms",
    "seeds",
    "baseline",
    "datasets",
    "gamma",
    "k",
    "data",
    "trials",
]
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 9)
    | st.floats(-1, 9)
    | st.sampled_from(["", "lgpro", "clip", "a\0", *KEYS]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=400)
@given(st.dictionaries(st.sampled_from(KEYS[:14]), VALUES, max_size=2), st.text('ab:{}[],&*!<- \n"1.e_?=', max_size=25))
def test_any_spec_is_planned_or_refused(store, content, text):
    for attempt in (
        lambda: Plan(load_spec({"name": "s", "method": "lgpro", "params": {"data": "d"}} | content), store).stages,
        lambda: loaded(text),
        lambda: loaded(CLEAN, text),
    ):
        with contextlib.suppress(InputError):
            assert attempt()


def test_a_baseline_inherits_the_training_settings_and_not_the_methods_own(tiny, store):
    plan = Plan(load_spec(tiny, ["k=adaptive", "gamma=1", "confirm.baseline={method: cluspro}"]), store)
    active = plan.baseline.settings.active()
    assert (active["k"], active["lr"], "gamma" in active) == (5, 3e-3, False)


@pytest.mark.parametrize(
    ("overrides", "template"),
    [
        (["data=eurosat"], "a satellite photo of {class} with {concept}."),
        (["data=/somewhere/eurosat"], "a satellite photo of {class} with {concept}."),
        (["template=a map of {class}", "data=eurosat"], "a map of {class}"),
        (["data=pets"], None),
    ],
)
def test_an_override_that_names_a_studys_data_set_keeps_its_settings(overrides, template):
    spec = load_spec("cgbc-ablations", overrides)
    assert spec.params.get("template") == template and not spec.compare.datasets
