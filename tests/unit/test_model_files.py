"""Backbones that would be wrong in silence, partial caches, and fingerprints."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import normalize

import protosweep
from protosweep import InputError
from protosweep.backbones import loading, prompts, source
from protosweep.backbones.encoder import Encoder
from protosweep.spec import load_spec
from protosweep.store import Store
from protosweep.sweeps import housekeeping
from protosweep.sweeps.plan import Plan
from protosweep.system.files import digest
from protosweep.system.hub import support_files, weight_files
from tests import support

COMMIT = "c0ffee" + "0" * 34


@pytest.fixture
def folder(backbones, tmp_path):
    return Path(shutil.copytree(backbones["hf_siglip"].removeprefix("hf:"), tmp_path / "model"))


def change_weights(folder, change):
    weights = load_file(folder / "model.safetensors")
    change(weights)
    save_file(weights, folder / "model.safetensors")


def empty_the_vocabulary(folder):
    import transformers

    transformers.CLIPTokenizer().save_pretrained(folder)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "tokenizer.json").unlink(), "holds no tokenizer"),
        (empty_the_vocabulary, "vocabulary is missing or wrong|do not reach"),
        (lambda folder: change_weights(folder, lambda all: all.pop("text_model.head.weight")), "would be left random"),
        (lambda folder: change_weights(folder, lambda all: all["text_model.head.weight"].zero_()), "the same features"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut short"), "cannot be used"),
    ],
)
def test_a_backbone_that_does_not_read_its_text_is_refused_before_any_work(folder, tiny, llm, store, damage, cause):
    damage(folder)
    for start in (protosweep.run, protosweep.sweep):
        with pytest.raises(InputError, match=cause):
            start(tiny, f"backbone=hf:{folder}", "text_source=llm", "llm=openai:mock")
    assert (llm.calls, store.run_ids()) == ([], [])


def test_a_soft_token_that_does_not_reach_its_prompt_is_refused(folder, monkeypatch):
    start = prompts._Padded.__init__

    def losing_the_last(self, *arguments):
        start(self, *arguments)
        self.soft[0, self.soft[0].nonzero()[-1]] = False

    monkeypatch.setattr(prompts._Padded, "__init__", losing_the_last)
    with pytest.raises(InputError, match="soft prompt tokens do not reach"):
        loading.load(source.locate(f"hf:{folder}"))


@pytest.mark.slow
def test_siglip2s_soft_prompts_differ_and_start_as_its_own_lower_case_sentences(tiny, store):
    backbone = f"backbone=hf:{support.real_model(support.SIGLIP2)}"
    model = support.build(tiny, store, backbone, "method=csp", "names={star: Star}").model.eval()
    pairs = [model.attrs.index("plain") * len(model.objs) + model.objs.index(word) for word in ("square", "Star")]
    with torch.no_grad():
        soft = model.text(torch.tensor(pairs).numpy())().pair
    assert soft[0] @ soft[1] < 0.98
    own = model.get_backbone()
    ids = own.tokenizer(["a photo of plain square", "a photo of plain star"], padding="max_length", max_length=64)
    torch.testing.assert_close(soft, normalize(own.encode_tokens(torch.tensor(ids["input_ids"]))), atol=1e-4, rtol=0)

    def marked(*overrides):
        plan = Plan(load_spec(tiny, [backbone, *overrides]), store)
        return "text_tower" in plan.job(plan.main, 0, False).inputs

    # Only the runs that format 1 got wrong have new ids.
    assert not marked() and not marked("method=clip")
    assert marked("tuning=full") and marked("method=coop") and marked("method=clip", "names={star: Star}")


def test_a_fingerprint_ignores_unrelated_files_unless_the_homes_runs_were_given_them(folder, tiny, store):
    place = source.locate(f"hf:{folder}")
    clean = place.fingerprint(Store("clean"))
    support.write(folder / "trainer_state.json", "{}")
    assert place.fingerprint(Store("new")) == clean

    every_file = weight_files(folder, "hf") + support_files(folder)
    format_1 = digest(["hf", "", "", store.content_digest(folder, every_file)])
    record = Store("new").record(protosweep.run(tiny, f"backbone=hf:{folder}", home="new").id)
    record.inputs["backbone"] = format_1
    store.save(record)
    assert place.fingerprint(store) == format_1 != clean
    support.write(folder / "preprocessor_config.json", "{}")
    assert place.fingerprint(store) not in (format_1, clean)


def test_hard_negatives_and_near_copies_are_chosen_once(samples, store, monkeypatch):
    spec = samples.classification("cgbc", concepts=None, llm="openai:mock", similarity=0.9)
    lines = ["pale rim", "Pale rim", "a woven stripe"]

    def chosen():
        job = Plan(load_spec(spec), store).text_jobs()[0]
        return job.path(store), job.keep(lines)

    first = chosen()
    housekeeping.clean(store, False, False)
    monkeypatch.setattr(Encoder, "texts", lambda self, texts: torch.eye(len(texts)))  # as another node might round
    assert chosen() == first
    assert "Pale rim" not in first[1]


@pytest.fixture
def hub(folder, tmp_path):
    """Serves `folder` as any model but 'org/gated'. Gives a function that runs code against it in a new process."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            files = {one.name: one.read_bytes() for one in folder.iterdir()}
            if "/resolve/" in path:
                body = files[path.rpartition("/")[2]]
            elif "/tree/" in path:
                listed = [
                    {"type": "file", "path": name, "size": len(own), "oid": "0" * 40} for name, own in files.items()
                ]
                body = json.dumps(listed).encode()
            else:
                body = json.dumps({"id": "org/model", "sha": COMMIT}).encode()
            gated = "org/gated/resolve" in path
            self.send_response(401 if gated else 200)
            headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(body).hexdigest(), "Content-Length": len(body)}
            for name, value in (headers | ({"X-Error-Code": "GatedRepo"} if gated else {})).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()

        def files_of(name, library="hf", offline="0"):
            code = f"""
from protosweep.system.hub import InputError, model_folder
try:
    print(*sorted(path.name for path in model_folder({name!r}, library={library!r}).iterdir()))
except InputError as error:
    print(error)"""
            address = f"http://127.0.0.1:{server.server_port}"
            return support.python(code, HF_ENDPOINT=address, HF_HUB_CACHE=str(tmp_path / "hub"), HF_HUB_OFFLINE=offline)

        yield files_of
        server.shutdown()


def test_a_cache_that_another_program_filled_in_part_is_completed_or_refused(hub, folder, tmp_path):
    cached = tmp_path / "hub/models--org--model"
    support.write(cached / "refs/main", COMMIT)
    shutil.copytree(folder, cached / "snapshots" / COMMIT, ignore=shutil.ignore_patterns("tokenizer*"))
    assert "the model 'org/model' has no tokenizer" in hub("org/model", offline="1")
    support.write("org/model/results.csv", "")  # a folder of that name is not the model
    assert hub("org/model").split() == sorted(path.name for path in folder.iterdir())
    assert "has no weights for open_clip" in hub("org/model", "open_clip")


def test_a_gated_model_names_its_terms_and_the_token(hub):
    assert "accept its terms at https://huggingface.co/org/gated, and set HF_TOKEN" in hub("org/gated")
