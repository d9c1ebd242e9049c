import importlib.util
import json
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import protosweep
from protosweep.language import sources
from protosweep.language.bank import TextBank
from protosweep.language.endpoint import EndpointEngine
from protosweep.language.engines import EngineChoice, Request
from protosweep.language.generate import Recipe, Subject, TextJob, fill_here
from protosweep.language.parsers import distinct, parse_list, parse_sample
from protosweep.platform.cluster import Cluster
from protosweep.platform.describe import describe
from protosweep.spec import Describe
from protosweep.store import Store
from tests import support

KEY = "sk-made-up-for-this-test"


def job_for(names, count=8, llm="openai:mock", per_reply=32):
    lead = "{} with" if per_reply == 1 else ""
    subjects = [
        Subject("obj", name, (f"In one short sentence, how does {name} look?",), lead.format(name)) for name in names
    ]
    return TextJob(Recipe(llm, 0.8, 0, per_reply), subjects, count)


def fill(job, store, **options):
    fill_here(job, store, options, None, gpu=False)
    return job.lines(store)


@pytest.mark.parametrize(
    ("reply", "cut_off", "expected"),
    [
        ("Here you go:\n1. **Red** paint.\n2) 3.5 mm ridges\n\nHope this helps", False, ["Red paint", "3.5 mm ridges"]),
        ("Sure! A list.\nworn edges\r\nnotebook paper\nNote: that is all", False, ["worn edges", "notebook paper"]),
        ("- whole line\n- half a li", True, ["whole line"]),
        (
            "Thinking\n<concepts begin>\nThe final concept is: long ears\nshort legs\n</concepts end>\nBye",
            False,
            ["long ears", "short legs"],
        ),
        ("1.\n2. ???\n3. Examples:", False, []),
    ],
)
def test_lists_are_cleaned(reply, cut_off, expected):
    assert parse_list(reply, cut_off) == expected


@given(st.text('ab 1.-*:\n<>/?"é', max_size=80) | st.text(), st.booleans())
def test_any_reply_gives_clean_single_lines(reply, cut_off):
    lines = parse_list(reply, cut_off) + parse_sample(reply, cut_off, "thing with")
    assert all(line and line == " ".join(line.split()) for line in lines)
    assert distinct(lines + [line.upper().lower() for line in lines if line.isascii()]) == distinct(lines)


def test_real_replies_of_a_small_model():
    replies = json.loads(support.outside_file("inputs/llm-replies.json").read_text())
    assert [len(parse_list(reply, False)) for reply in replies["paper"]] == [3, 3, 6, 7, 3, 3, 3, 0]
    assert (
        len(distinct(line for reply in replies["short_leather"] for line in parse_sample(reply, False, "leather with")))
        == 32
    )


def test_only_the_bad_replies_are_asked_again(llm, store):
    llm.script = [None, 400, None, "short", None, "cut"]
    job = job_for("abcdefghij")
    assert [len(lines) for lines in fill(job, store, concurrency=1)] == [8] * 10
    assert [reply["name"] for reply in job.bank(store).replies if reply["name"] in "bdf"] == list("bbddff")
    assert len(llm.calls) == len({call["seed"] for call in llm.calls}) == 13


def test_a_shortfall_names_the_primitive_keeps_the_rest_and_can_be_topped_up(llm, store):
    llm.script = [None] + ["chatter"] * 8
    job = job_for(["boot", "clog"])
    with pytest.raises(protosweep.WorkError, match=r"fewer than 8 .* obj 'clog' \(0\)"):
        fill(job, store, concurrency=1)
    assert [len(lines) for lines in job.lines(store)] == [8, 0]
    assert [len(lines) for lines in fill(job, store)] == [8, 8]
    assert len(llm.calls) == 10


@pytest.mark.parametrize("per_reply", [1, 32])
def test_a_smaller_n_is_a_prefix_whatever_came_first(llm, store, tmp_path, per_reply):
    fill(job_for(["boot"], 5, per_reply=per_reply), store)
    grown = fill(job_for(["boot"], 40, per_reply=per_reply), store)
    assert grown == fill(job_for(["boot"], 40, per_reply=per_reply), Store(tmp_path / "other"))


def test_retries_are_bounded_and_honour_retry_after(llm):
    engine, request = EndpointEngine("mock", llm.url, KEY, attempts=4), Request("hi", "", 1.0, 0, 32, False)
    llm.script = [429, 500, "silent"]
    assert engine.generate([request])[0].text
    assert llm.calls[1]["at"] - llm.calls[0]["at"] >= 1
    engine.attempts, llm.script = 2, [503] * 9
    assert engine.generate([request])[0].error == "the endpoint answered 503"
    assert len(llm.calls) == 6


def test_the_key_is_sent_and_never_recorded(llm, ray_home, tiny, monkeypatch, capfd):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    overrides = ["text_source=llm", "llm=openai:mock"]
    llm.script = [401]
    with pytest.raises(protosweep.InputError, match="401: check OPENAI_API_KEY") as refusal:
        protosweep.describe(tiny, *overrides)
    llm.script = [400]
    protosweep.describe(tiny, *overrides)
    assert llm.calls[-1]["authorization"] == f"Bearer {KEY}"
    assert KEY not in str(refusal.value) + "".join(capfd.readouterr())
    assert not [path for path in ray_home.home.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def test_workers_and_order_change_nothing_and_a_rerun_makes_no_call(llm, ray_home, tmp_path):
    found = []
    for workers, names in [(1, "abcde"), (2, "edcba")]:
        store, job = Store(tmp_path / names), job_for(names)
        with closing(Cluster(store)) as cluster:
            for _ in range(2):
                describe([job], Describe(workers=workers, batch=2), cluster)
        found.append(job.bank(store).texts)
    assert found[0] == found[1]
    assert len(llm.calls) == 10


def test_a_bank_is_exported_edited_and_imported(llm, ray_home, tiny, tmp_path):
    overrides = ["text_source=llm", "llm=openai:mock", "describe.prices={mock: [2, 8]}"]
    (summary,) = protosweep.describe(tiny, *overrides, export_to="bank.json")
    assert (summary["calls"], summary["cost"]) == (9, pytest.approx(9 * (10 * 2 + 100 * 8) / 1e6))
    content = json.loads((tmp_path / "bank.json").read_text())
    assert content["source"]["llm"] == "mock"
    assert "checkered" in content["replies"][0]["prompt"] and content["replies"][0]["text"].startswith("1. ")
    generated = protosweep.run(tiny, *overrides)
    assert protosweep.run(tiny, "text_source=llm", "descriptions=bank.json").id == generated.id
    content["obj"]["star"][0] = "five sharp points"
    (tmp_path / "bank.json").write_text("\ufeff" + json.dumps(content, indent=2).replace("\n", "\r\n"))
    protosweep.describe(tiny, *overrides, import_from="bank.json")
    assert protosweep.run(tiny, *overrides).id != generated.id
    assert len(llm.calls) == 9


def test_names_are_matched_loosely_and_never_by_position():
    bank = TextBank({"class": {"Annual Crop Land": ["fields"], "sea_or_lake": ["water"]}})
    assert bank.lookup("class", {"0": "Sea or Lake", "1": "annual crop land"}, "file") == [["water"], ["fields"]]
    with pytest.raises(
        protosweep.InputError, match=r"no text for the class 'AnnualCrop', 'SeaLake'\. It has 'Annual Crop Land'"
    ):
        bank.lookup("class", {"AnnualCrop": "AnnualCrop", "SeaLake": "SeaLake"}, "file")


def test_shuffled_text_leaves_no_primitive_with_its_own():
    groups = [[name] for name in "abcdef"]
    for seed in range(20):
        moved = sources.deranged(groups, seed)
        assert sorted(moved) == groups and all(one != other for one, other in zip(moved, groups, strict=True))


def test_transformers_batches_give_each_request_the_text_that_it_gets_alone():
    engine = EngineChoice("transformers", str(support.real_model(support.SMOLLM))).start()
    requests = [
        Request(f"How does {name} look?", f"A photo of {name} with", 0.8, seed, 16, True)
        for seed, name in enumerate(["a very old boot", "fur", "fur"])
    ]
    together = engine.generate(requests)
    assert together == [engine.generate([request])[0] for request in requests]
    assert len({reply.text for reply in together}) == 3


@pytest.mark.skipif(importlib.util.find_spec("vllm") is None, reason="vLLM is not installed")
def test_vllm_in_a_pool_of_two(store, monkeypatch):
    import torch

    on_gpu = torch.cuda.is_available()
    if not on_gpu:
        for name, value in {
            "CPU_KVCACHE_SPACE": "1",
            "CPU_OMP_THREADS_BIND": "nobind",
            "ENABLE_V1_MULTIPROCESSING": "0",
        }.items():
            monkeypatch.setenv(f"VLLM_{name}", value)
    options = {"dtype": "float32", "enforce_eager": True, "max_model_len": 256} | (
        {"gpu_memory_utilization": 0.3} if on_gpu else {}
    )
    job = job_for(["boot", "sandal", "clog", "slipper"], 3, f"vllm:{support.real_model(support.SMOLLM)}", per_reply=1)
    with closing(Cluster(store)) as cluster:
        describe([job], Describe(workers=2, batch=1, gpu=0.5 * on_gpu, options=options), cluster)
    assert [len(lines) for lines in job.lines(store)] == [3] * 4
    assert job.bank(store).usage()["completion_tokens"] > 24
