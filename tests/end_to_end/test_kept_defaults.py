"""A default that has changed does not change a sweep which began before."""

import json

import pytest

import protosweep
from protosweep.search_spaces import FOLDER, QUIET_RECIPE
from protosweep.spec import load_spec
from protosweep.store.sweep_record import SweepRecord
from tests import support

EARLIER = {"lr": 1e-4, "weight_decay": 5e-5, "batch_size": 64}


@pytest.mark.parametrize("method", ["coop", "csp"])
def test_coop_and_csp_take_their_papers_settings_but_not_in_a_stored_sweep(method, samples, home, in_process):
    params = {key: samples.compositional(method)["params"][key] for key in ("data", "backbone", "epochs")}
    spec = {"name": "old", "method": method, "params": params, "compare": {"arms": {"one": {}}, "seeds": [0]}}
    stored = protosweep.sweep(spec | {"params": params | EARLIER})
    support.as_if_of_format_1(home, "old", spec=load_spec(spec).as_written())
    for _ in range(2):
        resumed = protosweep.sweep(spec)
        assert (resumed.trained, resumed.runs) == (0, stored.runs)
    (added,) = protosweep.sweep(spec, "compare.seeds=[0,1]").runs[1:]
    assert added["params"] | EARLIER == added["params"]
    (restarted,) = protosweep.sweep(spec, restart=True).runs
    assert [restarted["params"][key] for key in EARLIER] == [5e-5, 1e-5, 128]
    assert protosweep.sweep(spec).trained == 0


def kept_by(spec, store):
    """What the upgrade writes for a sweep of format 1 with this spec."""
    fields = {
        "spec": spec,
        "identity": {},
        "folders": [],
        "metric": "val/auc",
        "trials": 1,
        "headline": [],
        "banks": [],
    }
    support.write(store.sweep_folder("old") / "sweep.json", json.dumps(fields))
    return SweepRecord(store, "old").spec.kept


def test_a_stored_study_keeps_the_long_list_of_templates(store):
    kept = kept_by({"name": "old", "method": "cgbc"}, store)
    arms = [load_spec("cgbc-main", kept=one).compare.arms["clip-ensemble"] for one in (kept, None)]
    assert [arm.get("templates") for arm in arms] == [None, "short"]


def test_a_stored_sweep_keeps_its_default_space(store):
    spec, kept = (
        {"name": "old", "method": "coop", "space": "default"},
        kept_by({"name": "old", "method": "coop"}, store),
    )
    assert load_spec(spec, kept=kept).space["lr"].high == 0.03 < load_spec(spec).space["lr"].high


@pytest.mark.parametrize("source", ["lgpro-search", FOLDER / "demo/demo.yaml"])
def test_the_packaged_searches_are_quiet_unless_they_began_otherwise(source, store):
    stored = {"name": "old", "method": "lgpro", "search": {"sampler": "tpe"}}
    kept = kept_by(stored | {"params": {"data": "/home/data/protosweep-demo"}}, store)
    earlier = load_spec(source, kept=kept)
    assert earlier.confirm and not earlier.search.stopping and set(earlier.space) == {"gamma", "n", "temperature", "k"}
    assert load_spec(source).params.items() <= (earlier.params | QUIET_RECIPE).items()
    assert not earlier.params.keys() & QUIET_RECIPE.keys() and earlier.search.sampler == "tpe"
    assert load_spec("lgpro-search-quiet", kept=kept).params.keys() >= QUIET_RECIPE.keys()
