"""A script's processes: what they print, the environment that they get, and how they end."""

import errno
import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

import protosweep
from protosweep import WorkError
from protosweep.runs import sealed_run
from protosweep.runs.readers import attempts
from tests import support

pytestmark = pytest.mark.usefixtures("in_process", "in_a_project")


def shell(source, **keys):
    support.write("t.sh", source)
    return {"name": "s", "command": "bash t.sh {seed}", "read": {"val/acc": r"val=(\S+)"}} | keys


def test_output_that_passes_through_a_slow_filter_is_read_to_its_end():
    spec = shell("""exec > >(while read -r line; do sleep 0.2; echo "$line"; done)\nprintf 'val=%s\\n' 1 2 3""")
    assert protosweep.run(spec).history == [{"val/acc": 1}, {"val/acc": 2}, {"val/acc": 3}]


def test_a_child_that_prints_for_ever_is_cut_off_and_fails_the_run_only_if_it_prints_figures(monkeypatch):
    monkeypatch.setattr(sealed_run, "DRAIN_SECONDS", 0.5)
    monitor = "echo val=1\nwhile sleep 0.05; do echo {}; done &"
    assert protosweep.run(shell(monitor.format("busy"))).metrics == {"val/acc": 1}
    with pytest.raises(WorkError, match="still being printed"):
        protosweep.run(shell(monitor.format("val=2")))


@pytest.mark.parametrize("launcher", ["timeout 1h", "setsid"])
@pytest.mark.parametrize("ending", ["the script exits", "the command is killed"])
def test_a_child_in_a_group_of_its_own_ends_too(launcher, ending, home):
    pid, last = home / "cache/pid", "sleep 600" if "killed" in ending else "echo val=1"
    child = f"trap '' TERM; echo \\$\\$ > {pid}.new; mv {pid}.new {pid}; exec sleep 600"
    source = f'{launcher} sh -c "{child}" >/dev/null 2>&1 &\nuntil [ -e {pid} ]; do sleep 0.05; done\n{last}'
    with subprocess.Popen([*support.COMMAND, "run", support.write_spec(shell(source))]) as command:
        support.wait_until(pid.exists, 60)
        if "killed" in ending:
            command.kill()
    support.wait_until(lambda: not support.is_alive(int(pid.read_text())), 10)


@pytest.mark.slow
def test_torchrun_gets_a_port_that_is_free_and_gives_one_curve():
    source = """
    import os, torch.distributed as dist
    dist.init_process_group("gloo")
    for epoch in range(2):
        print(f"val={epoch + 10 * dist.get_rank()} port={os.environ['MASTER_PORT']}", flush=True)
    dist.destroy_process_group()
    """
    support.write("ddp.py", source)
    record = protosweep.run(shell("", command="torchrun --nproc_per_node 2 ddp.py"))
    assert record.history == [{"val/acc": 0}, {"val/acc": 1}]
    assert (
        "port=29500" not in "".join(protosweep.logs(record.id)) and "rank-1.log" in protosweep.show(record.id)["files"]
    )


@pytest.mark.slow
def test_a_script_resumes_after_a_large_log_in_little_memory(store):
    source = """
    if [ ! -e checkpoint ]; then
      echo val=0.5
      yes $(printf '%0200d' 0) | head -c 40000000
      touch checkpoint $PROTOSWEEP_HOME/cache/printed
      sleep 600
    fi
    """
    support.stop_when(shell(source), store, (store.home / "cache/printed").exists)
    tracemalloc.start()
    record = protosweep.run(shell(source))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert record.metrics == {"val/acc": 0.5} and peak < 15e6


def test_a_curve_of_very_many_matches_is_thinned_evenly_and_keeps_its_end(monkeypatch):
    monkeypatch.setattr(attempts, "MAX_ROWS", 4)
    record = protosweep.run(shell("printf '\\rval=%s' $(seq 0 21)"))
    assert ([row["val/acc"] for row in record.history], record.metrics) == ([0, 8, 16, 21], {"val/acc": 21})


def test_the_recorded_versions_are_those_of_the_scripts_own_environment(tmp_path, monkeypatch):
    support.write(tmp_path / "site-packages/torch.py", "")
    support.write(tmp_path / "site-packages/torch-1.4.0.dist-info/RECORD", "torch.py,,")
    support.write(tmp_path / "site-packages/sitecustomize.py", "print('val=7')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
    record = protosweep.run(shell("python -c 'import torch'"))
    assert record.metrics == {"val/acc": 7}, "the environment's own sitecustomize still runs"
    assert (record.environment["torch"], record.environment["python"]) == ("1.4.0", sys.version.split()[0])
    assert not record.environment.keys() & {"ray", "mlflow", "commit", "source"}


@pytest.mark.parametrize("code", [{"command": "python m.py", "read": {"val/score": "(1)"}}, {"method": "m:train"}])
def test_a_run_gets_the_users_mlflow_settings_and_not_the_mirrors(code):
    source = """
    import json, os

    def train(params, seed):
        json.dump(dict(os.environ), open(os.environ["PROTOSWEEP_OUT"] + "/seen.json", "w"))
        return {"val/score": 1}

    if __name__ == "__main__":
        print(train({}, 0))
    """
    support.write("m.py", source)
    own = {name: value for name, value in os.environ.items() if not name.startswith(("MLFLOW_", "PROTOSWEEP_OUTER"))}
    program = f"import protosweep, protosweep.platform.mlflow; protosweep.run({code | {'name': 'm'}})"
    subprocess.run([sys.executable, "-c", program], env=own | {"MLFLOW_HTTP_REQUEST_TIMEOUT": "99"}, check=True)
    seen = json.loads(next(Path("../home").glob("runs/*/out/seen.json")).read_text())
    assert seen["MLFLOW_HTTP_REQUEST_TIMEOUT"] == "99"
    assert not seen.keys() & {"MLFLOW_HTTP_REQUEST_MAX_RETRIES", "MLFLOW_LOGGING_LEVEL"}


def test_a_full_disk_is_told_with_the_path_and_that_finished_runs_are_safe(monkeypatch, capsys, home):
    from protosweep.cli import main

    def full(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    spec = support.write_spec(shell("echo val=1"))
    protosweep.run(spec)
    monkeypatch.setattr(os, "fsync", full)
    monkeypatch.setattr(sys, "argv", ["protosweep", "run", str(spec), "--seed", "1"])
    with pytest.raises(SystemExit):
        main()
    said = capsys.readouterr().err
    assert f"no room to write {home}" in said and "Finished runs are safe" in said
