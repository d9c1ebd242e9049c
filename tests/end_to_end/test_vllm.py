"""How vLLM is configured, started and ended. All but the last test use a stand-in for it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import protosweep
from protosweep.language.engines import VLLM_PYTHON, EngineChoice, has_vllm
from protosweep.language.vllm_engine import root_cause, wait_until_ended
from protosweep.platform.ray.cluster import Cluster
from protosweep.platform.ray.describe import describe
from protosweep.spec import Describe
from tests import support
from tests.support import job_for


@pytest.fixture
def events(tmp_path, monkeypatch):
    for name, value in (support.fake_vllm(tmp_path / "events") | {VLLM_PYTHON: sys.executable}).items():
        monkeypatch.setenv(name, value)
    return lambda kind: support.vllm_events(tmp_path / "events", kind)


@pytest.fixture
def model(samples):
    return samples.model("llm")


def is_gone(start):
    return not support.is_alive(start["pid"]) and not support.is_alive(start["worker"])


@pytest.mark.parametrize(
    ("gpu", "options", "expected"),
    [
        (1, {}, {}),
        (0.5, {}, {"gpu_memory_utilization": 0.45}),
        (0.5, {"gpu_memory_utilization": 0.2}, {"gpu_memory_utilization": 0.2}),
        (2, {}, {"tensor_parallel_size": 2, "distributed_executor_backend": "mp"}),
    ],
)
def test_it_follows_describe_gpu_in_a_fresh_process_that_is_gone_afterwards(
    events, model, store, gpu, options, expected
):
    job_for(["boot"], 3, model, per_reply=1).fill_here(store, Describe(options=options, gpu=gpu), has_gpu=True)
    (start,) = events("start")
    assert start["arguments"] == {"max_model_len": 2048} | expected
    assert (start["torch"], start["VLLM_WORKER_MULTIPROC_METHOD"]) == (False, "spawn")
    assert is_gone(start)


def test_it_gets_hundreds_of_calls_at_once_and_starts_once_for_all_filter_rounds(events, model, store):
    job = job_for([f"boot {number}" for number in range(100)], 10, model, per_reply=1)
    job.keep = lambda lines: lines[::5]
    job.fill_here(store, Describe(), has_gpu=True)
    assert {len(lines) for lines in job.lines(store)} == {10}
    assert len(events("start")) == 1
    assert events("generate")[0]["calls"] == 520 and len(events("generate")) > 4


def test_a_failed_start_shows_vllms_own_error_and_keeps_its_log(events, model, store):
    with pytest.raises(protosweep.WorkError, match="did not start: ValueError: the KV cache needs 99 GiB") as failure:
        job_for(["boot"], 3, model).fill_here(store, Describe(options={"max_model_len": 10**6}), has_gpu=True)
    (log,) = store.home.glob("logs/*")
    assert str(log) in str(failure.value) and "See root cause above" in log.read_text()
    assert is_gone(events("start")[0])


def test_an_error_of_several_lines_is_read_whole():
    log = (
        "\x1b[0;36m(Worker_TP0 pid=3)\x1b[0;0m ERROR 01-02 03:04:05 [w.py:1] torch.OutOfMemoryError: 2 GiB\n"
        "RuntimeError: WorkerProc initialization failed. See stack trace for root cause.\n"
    )
    assert root_cause(log) == "torch.OutOfMemoryError: 2 GiB"
    assert root_cause("a.ValidationError: 1 validation error\ndtype\n  is unknown").endswith("error dtype is unknown")
    assert root_cause("INFO all is well") == ""


def test_engines_that_share_a_card_start_one_at_a_time(events, model, store):
    choice = EngineChoice("vllm", model, gpu=0.5)
    with ThreadPoolExecutor(2) as pool:
        engines = list(pool.map(choice.start, [store, store]))
    for engine in engines:
        engine.close()
    assert events("ready")[0]["at"] <= events("start")[1]["at"]


@pytest.mark.slow
def test_it_ends_when_its_engines_process_is_killed(events, model, store):
    code = f"""
import time
from protosweep.language.engines import EngineChoice
from protosweep.store import Store
engine = EngineChoice("vllm", {model!r}).start(Store())
time.sleep(600)"""
    with subprocess.Popen([sys.executable, "-c", code]) as holder:
        support.wait_until(lambda: events("ready"))
        holder.kill()
    wait_until_ended(list(store.home.glob("logs/*")))
    support.wait_until(lambda: is_gone(events("start")[0]), 1)


def test_a_share_above_one_card_must_be_whole(tiny):
    with pytest.raises(protosweep.InputError, match="whole number"):
        protosweep.plan(tiny, "describe.gpu=1.5")


@pytest.mark.skipif(not has_vllm(), reason="vLLM is not installed")
def test_real_vllm_in_a_pool_of_two(store, monkeypatch):
    import torch

    on_gpu = torch.cuda.is_available()
    if not on_gpu:
        for name, value in {
            "CPU_KVCACHE_SPACE": "1",
            "CPU_OMP_THREADS_BIND": "nobind",
            "ENABLE_V1_MULTIPROCESSING": "0",
        }.items():
            monkeypatch.setenv(f"VLLM_{name}", value)
    options = {"dtype": "float32", "enforce_eager": True, "max_model_len": 256}
    llm = f"vllm:{support.real_model(*support.ANY_SMOLLM)}"
    job = job_for(["boot", "sandal", "clog", "slipper"], 3, llm, per_reply=1)
    with closing(Cluster(store)) as cluster:
        describe([job], Describe(workers=2, batch=1, gpu=0.5 * on_gpu, options=options), cluster)
    assert [len(lines) for lines in job.lines(store)] == [3] * 4
    assert job.bank(store).usage()["completion_tokens"] > 24
