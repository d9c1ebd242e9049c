import json
from contextlib import closing
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import protosweep
from protosweep.language import sources
from protosweep.language.bank import TextBank
from protosweep.language.chat import chat_ids, load_tokenizer
from protosweep.language.endpoint import Address, EndpointEngine
from protosweep.language.engines import EngineChoice
from protosweep.language.parsers import distinct, parse_list, parse_sample
from protosweep.language.requests import Request
from protosweep.platform.ray.cluster import Cluster
from protosweep.platform.ray.describe import describe
from protosweep.spec import Describe, load_spec
from protosweep.store import Store
from protosweep.sweeps.plan import Plan
from tests import support
from tests.support import job_for

KEY = "sk-made-up-for-this-test"


def fill(job, store, **options):
    job.fill_here(store, Describe(options=options), has_gpu=False)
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
        ("<think>\n1. maybe fur\n</think>\n1. long ears", False, ["long ears"]),
        ("so the user wants\n- a list\n</think>\nlong ears\nshort legs", False, ["long ears", "short legs"]),
        ("<think>\nfirst the ears\nthen the legs\nand", True, []),
        (
            "**1. long ears**\n**2.** short legs\n### 3. flat nose\n**4**. red fur",
            False,
            ["long ears", "short legs", "flat nose", "red fur"],
        ),
        ("# Features of a dog\nlong ears\n3.5 mm claws", False, ["long ears", "3.5 mm claws"]),
        (
            'Here:\n```json\n[\n  "long ears",\n  "a \\"flat\\" nose"\n]\n```\nEnjoy "them"',
            False,
            ["long ears", 'a "flat" nose'],
        ),
        ('```json\n{"concepts": ["long ears", "short legs", "flat no', True, ["long ears", "short legs"]),
        ('[{"id": 1, "text": "long ears"}, {"id": 2, "text": "short legs"}]', False, ["long ears", "short legs"]),
        ("The list\n```text\nlong ears\nshort legs\n```", False, ["long ears", "short legs"]),
        ("I’m sorry, but I can’t help with that.\nAsk me something else", False, []),
    ],
)
def test_lists_are_cleaned(reply, cut_off, expected):
    assert parse_list(reply, cut_off) == expected


@given(st.text('ab 1.-*:\n<>/?"é', max_size=80) | st.text('ab[]{}",:\\u\n`#', max_size=40) | st.text(), st.booleans())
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
    engine, llm.script = EndpointEngine("mock", llm.url, KEY, attempts=2), [503] * 9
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


@pytest.mark.slow
def test_transformers_batches_give_each_request_the_text_that_it_gets_alone(store):
    engine = EngineChoice("transformers", str(support.real_model(*support.ANY_SMOLLM))).start(store)
    requests = [
        Request(f"How does {name} look?", f"A photo of {name} with", 0.8, seed, 16, True)
        for seed, name in enumerate(["a very old boot", "fur", "fur"])
    ]
    together = engine.generate(requests)
    assert together == [engine.generate([request])[0] for request in requests]
    assert len({reply.text for reply in together}) == 3


def test_only_the_items_of_a_hosted_reply_are_stored(llm, store):
    thought = "<think>\n1. a private thought\n</think>\n"
    parts = [{"type": "thinking", "thinking": "a private thought"}, {"type": "text", "text": "1. flat "}]
    llm.script = [{"content": f"{thought}1. long shaft"}, {"content": [*parts, {"type": "text", "text": "sole"}]}]
    job = job_for(["boot"], 2)
    assert fill(job, store) == [["long shaft", "flat sole"]]
    llm.script = [
        {"content": f"{thought}Sure! Here it is:\n\n**A photo of clog with** a wooden sole. It is heavy."},
        {"content": "Here is one:\n1. an open heel."},
    ]
    sampled = job_for(["clog"], 2, per_reply=1)
    assert fill(sampled, store, concurrency=1) == [["clog with a wooden sole", "clog with an open heel"]]
    assert "private" not in job.path(store).read_text() + sampled.path(store).read_text()


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"content": None, "refusal": "That is not allowed."}, "the model refused: That is not allowed"),
        ({"content": "I cannot help with that request."}, "the model refused: I cannot help"),
        ({"content": "1. a half", "finish_reason": "content_filter"}, "content filter"),
        *(({"content": "1. a half", "finish_reason": why}, "broken off") for why in ("abort", "error", "repetition")),
        ({"content": "", "finish_reason": "length"}, "all its tokens on reasoning"),
    ],
)
@pytest.mark.parametrize("per_reply", [1, 32])
def test_a_refusal_is_named_and_never_stored_as_text(llm, store, message, cause, per_reply):
    llm.script, job = [message] * 8, job_for(["boot"], 1, per_reply=per_reply)
    with pytest.raises(protosweep.WorkError, match=cause):
        fill(job, store)
    assert job.lines(store) == [[]]


def test_a_refused_parameter_is_adapted_where_that_changes_no_meaning_and_else_named(llm, store, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    llm.refusals = {
        "max_tokens": {"message": "Unsupported parameter. Use 'max_completion_tokens'.", "param": "max_tokens"},
        "seed": {"message": 'Unknown name "seed": cannot find the field'},
        "temperature": {"message": f"{KEY}: 'temperature' does not support that value", "param": "temperature"},
    }
    job = job_for(["boot", "clog"])
    with pytest.raises(protosweep.InputError, match=r"refuses the temperature 0.8 \(\*\*\*: .* set 'temperature: 1'"):
        fill(job, store)
    job.recipe = replace(job.recipe, temperature=1.0)
    assert [len(lines) for lines in fill(job, store)] == [8, 8]
    assert llm.calls[-1]["max_completion_tokens"] == llm.calls[0]["max_tokens"]
    llm.refusals = {"messages": {"message": "The prompt is too long"}}
    with pytest.raises(protosweep.WorkError, match="answered 400: The prompt is too long"):
        fill(job_for(["sandal"]), store)


@pytest.mark.parametrize("ending", ["", "/", "/chat/completions"])
def test_azures_address_is_taken_as_it_is_pasted(llm, store, monkeypatch, ending):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    address = f"{llm.url.removesuffix('/v1')}/openai/deployments/mine{ending}?api-version=2024-10-21"
    job_for(["boot"]).fill_here(store, Describe(endpoint=address), has_gpu=False)
    (call,) = llm.calls
    assert (call["path"], call["api-key"]) == ("/openai/deployments/mine/chat/completions?api-version=2024-10-21", KEY)
    assert Address("https://mine.openai.azure.com/", KEY).base_url == "https://mine.openai.azure.com/openai/v1"


def test_a_server_gets_no_key_unless_there_is_one_and_a_login_from_its_address(llm, store, monkeypatch):
    fill(job_for(["boot"]), store)
    monkeypatch.setenv("OPENAI_BASE_URL", llm.url.replace("//", "//me:p%40ss@"))
    fill(job_for(["clog"]), store)
    assert [call["authorization"] for call in llm.calls] == [None, "Basic bWU6cEBzcw=="]
    with pytest.raises(protosweep.InputError, match="did you mean 'concurrency'"):
        fill(job_for(["sandal"]), store, concurency=2)


def test_only_a_value_that_is_meant_as_a_path_becomes_one(tiny, store, tmp_path):
    for name in ("gpt-4o/notes.txt", "org/model/results.csv", "mine/config.json", "weights/last.pt"):
        support.write(name, "{}")

    def resolved(key, value):
        return getattr(Plan(load_spec(tiny, [f"{key}={value}"]), store).main.settings, key)

    for name in ("openai:gpt-4o", "openai:mine", "gpt-4o", "vllm:org/model"):
        assert resolved("llm", name) == name
    assert resolved("backbone", "hf:org/model") == "hf:org/model"
    assert resolved("llm", "vllm:mine") == f"vllm:{tmp_path}/mine"
    assert resolved("llm", "./gpt-4o") == f"{tmp_path}/gpt-4o"
    assert (
        resolved("backbone", "open_clip:ViT-B-32/weights/last.pt") == f"open_clip:ViT-B-32/{tmp_path}/weights/last.pt"
    )


def test_a_local_reasoning_model_is_told_not_to_think(samples):
    tokenizer = load_tokenizer(samples.model("llm"))
    request = Request("worn", "pale", 1.0, 0, 8, True)
    tokenizer.chat_template = "{{ messages[0]['content'] }} {% if enable_thinking is not false %}rough {% endif %}"
    assert tokenizer.decode(chat_ids(tokenizer, request)) == "worn pale"
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template = "{{ messages[0]['content'] }} <think>\n"
    assert tokenizer.decode(chat_ids(tokenizer, request)) == "worn <think> </think> pale"
