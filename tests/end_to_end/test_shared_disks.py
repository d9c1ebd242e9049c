"""What NFS and Lustre do differently from a local disk, with stand-ins for each, and checkpoints that only grow."""

import errno
import fcntl
import os
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import protosweep
from protosweep.platform.ray.cluster import problem_here
from protosweep.runs.python.checkpoint import Checkpoint
from protosweep.store.run_folder import RunFolder
from protosweep.system import files
from tests.support import toy


def test_a_name_that_was_remembered_as_missing_is_looked_for_again(tmp_path, monkeypatch):
    """The stand-in shows another node's new folder only once its parent has been opened."""
    files.write_json(tmp_path / "hidden/record.json", {"state": "done"})
    open_ = os.open

    def revalidating(path, *flags):
        if path == tmp_path and (tmp_path / "hidden").exists():
            (tmp_path / "hidden").rename(tmp_path / "run")
        return open_(path, *flags)

    monkeypatch.setattr(os, "open", revalidating)
    assert files.read_json(tmp_path / "run/record.json") == {"state": "done"}


def test_a_file_that_is_replaced_during_the_read_is_read_again(tmp_path, monkeypatch):
    files.write_json(tmp_path / "record.json", 7)
    read, stale = Path.read_bytes, [OSError(errno.ESTALE, "Stale file handle")] * 2

    def sometimes_stale(path):
        if stale:
            raise stale.pop()
        return read(path)

    monkeypatch.setattr(Path, "read_bytes", sometimes_stale)
    assert files.read_json(tmp_path / "record.json") == 7


def test_times_in_whole_seconds_are_trusted_only_once_the_second_is_over():
    def file_from(second):
        times = {"st_ctime": second, "st_ctime_ns": second * 10**9, "st_mtime_ns": second * 10**9}
        return SimpleNamespace(stat=lambda: SimpleNamespace(st_size=1, st_ino=7, **times))

    assert files.stamp(file_from(int(time.time()) + 1)) is None
    assert files.stamp(file_from(1000)) == [1, 10**12, 10**12, 7]


def test_a_node_with_locks_of_its_own_or_without_the_data_is_named(store, tmp_path):
    lock = store.lock("witness")
    witness = Path(lock.lock_file)
    with lock:
        assert problem_here(witness, [str(tmp_path)]) is None
        assert "cannot see /no/data" in problem_here(witness, ["/no/data"])
    witness.touch()  # as a node sees it whose mount keeps locks to itself
    assert "local_lock" in problem_here(witness, [])


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_a_disk_without_locks_is_refused_before_any_run(in_process, monkeypatch, number):
    def no_locks(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", no_locks)
    with pytest.raises(protosweep.InputError, match=r"cannot be locked.*Lustre with flock"):
        protosweep.sweep(toy.spec())
    assert not Path("calls").exists()


def test_a_checkpoint_adds_to_its_history_and_drops_what_came_after_its_state(tmp_path):
    history, checkpoint = [{"loss": float(epoch)} for epoch in range(4)], Checkpoint(RunFolder(tmp_path))
    for epochs in (1, 2, 3):
        checkpoint.save({"w": np.array(epochs)}, history[:epochs])
    with checkpoint.history_file.open("a") as file:
        file.write('{"loss": 99}\n{"lo')  # a crash came before the next state
    resumed = Checkpoint(RunFolder(tmp_path))
    assert resumed.load() == ({"w": 3}, history[:3])
    resumed.save({"w": np.array(4)}, history)
    assert Checkpoint(RunFolder(tmp_path)).load() == ({"w": 4}, history)
    checkpoint.history_file.write_text('{"loss": 0}\n')
    assert Checkpoint(RunFolder(tmp_path)).load() is None


def test_a_checkpoint_of_format_1_goes_on(tmp_path):
    files.write_arrays(tmp_path / "latest.safetensors", {"w": np.array(1)}, [{"loss": 2.0}])
    checkpoint = Checkpoint(RunFolder(tmp_path))
    state, history = checkpoint.load()
    checkpoint.save(state, [*history, {"loss": 1.0}])
    assert Checkpoint(RunFolder(tmp_path)).load() == ({"w": 1}, [{"loss": 2.0}, {"loss": 1.0}])
