"""A private Ray that does not come up at the first attempt."""

from contextlib import closing

import pytest

from protosweep import WorkError
from protosweep.platform.ray import private
from protosweep.platform.ray.cluster import Cluster
from tests import support

# Every Python imports this. Ray's node waits in vain for its first agent, as it does for a slow one.
FIRST_AGENT_IS_STUCK = """
    import pathlib, sys, time
    mark = pathlib.Path(__file__).with_name("was stuck")
    if any(word.endswith("dashboard/agent.py") for word in sys.orig_argv) and not mark.exists():
        mark.touch()
        time.sleep(100)
"""


@pytest.mark.slow
def test_a_sweep_goes_on_after_ray_gave_up_on_its_start(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", support.without(tmp_path, "mlflow")["PYTHONPATH"])
    support.write(tmp_path / "without-mlflow/sitecustomize.py", FIRST_AGENT_IS_STUCK)
    support.write(tmp_path / "project/train.py", "print('score 0.5')")
    spec = {"command": "python -S train.py {x} {seed}", "read": {"val/acc": r"score (\S+)"}, "space": {"x": [1, 2]}}
    support.write_spec(spec | {"search": {"seeds": 1}}, tmp_path / "project/spec.yaml")
    said = support.cli("sweep", "spec.yaml", cwd=tmp_path / "project").stderr
    assert "Ray did not start, so it is tried again" in said


def test_a_ray_that_never_starts_is_one_error_and_leaves_nothing(store, monkeypatch):
    folders = []

    def fail(scratch, *_):
        folders.append(scratch)
        raise RuntimeError("no port is free")

    monkeypatch.setattr(private, "start", fail)
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    with closing(Cluster(store)) as cluster, pytest.raises(WorkError, match="in 3 attempts: no port is free"):
        cluster.connect()
    assert len(set(folders)) == 3 and not any(folder.exists() for folder in folders)
