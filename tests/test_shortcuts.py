"""Two fast paths against their plain forms: a finished sweep's receipt, and writing MLflow's database in SQL."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

import protosweep
from protosweep.sweeps.sweep import Sweep
from tests import support, toy

HEAVY = "{'torch', 'ray', 'mlflow', 'optuna', 'matplotlib', 'scipy.stats'}"


@pytest.fixture
def full_passes(in_process, monkeypatch):
    passes, run = [], Sweep.run
    monkeypatch.setattr(Sweep, "run", lambda *arguments: passes.append(1) or run(*arguments))
    return passes


def test_a_finished_sweep_gives_its_result_again_and_imports_nothing_large(tiny, full_passes):
    spec = support.write_spec(tiny | {"compare": {"a": {}, "b": {"gamma": 0}, "seeds": [0, 1]}})
    first = protosweep.sweep(spec, "epochs=1")
    assert protosweep.sweep(spec, "epochs=1") == replace(first, trained=0) and len(full_passes) == 1
    code = "import sys; from protosweep.cli import app; app(['sweep', 'spec.yaml', 'epochs=1'], standalone_mode=False)"
    printed = support.python(f"{code}; print({HEAVY} & sys.modules.keys())")
    assert "mean ± sd" in printed and printed.endswith("set()\n")


def edit(path):
    Path(path).write_text(Path(path).read_text() + "\nCHANGED = 1\n")


@pytest.mark.parametrize(
    ("change", "trained"),
    [
        (lambda home: shutil.rmtree(next(home.glob("runs/*"))), 1),
        (lambda home: (home / "sweeps/toy/report/report.html").unlink(), 0),
        (lambda home: shutil.rmtree(home / "sweeps/toy/configurations"), 0),
        (lambda _: edit("toy.py"), None),
    ],
)
def test_a_receipt_is_void_once_a_file_has_changed(full_passes, home, change, trained):
    spec = toy.spec()
    protosweep.sweep(spec)
    change(home)
    if trained is None:
        with pytest.raises(protosweep.InputError, match="--restart"):
            protosweep.sweep(spec)
    else:
        result = protosweep.sweep(spec)
        assert result.trained == trained and result.report.exists()
    assert len(full_passes) == 2


def test_a_receipt_is_void_once_the_data_or_the_command_has_changed(samples, full_passes):
    spec = samples.classification("clip", data=str(support.split_class_folders("photos")))
    protosweep.sweep(spec)
    assert protosweep.sweep(spec, "search.seeds=[0,1,2,3]").trained == 1
    support.picture("photos/val/jay/new.png", 77)
    with pytest.raises(protosweep.InputError, match="--restart"):
        protosweep.sweep(spec, "search.seeds=[0,1,2,3]")


def rows_in(path):
    """Every row of every table, with ids and the time of writing taken out."""
    with closing(sqlite3.connect(path)) as database:
        database.row_factory = sqlite3.Row
        names = dict(database.execute("SELECT run_uuid, value FROM tags WHERE key = 'protosweep.key'").fetchall())
        found = set()
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            for row in map(dict, database.execute(f"SELECT * FROM {table}")):
                # The hash of a description covers a run's id.
                if row.get("experiment_id") == 0 or row.get("key") == "protosweep.description":
                    continue
                text = repr({key: value is None if "time" in key else value for key, value in row.items()})
                for run_id, name in names.items():
                    text = text.replace(run_id, name)
                found.add(f"{table} {text}")
        return found


def test_sql_writes_the_rows_that_mlflows_client_does(in_process, mirrored, empty_mirror, monkeypatch):
    other = shutil.copy(empty_mirror, "other.db")
    spec = toy.spec() | {"confirm": {"seeds": [5, 6]}}
    Path("calls.broken").touch()
    for overrides, restart in ((["fails=0"], False), (["fails=0", "epochs=2"], True)):
        protosweep.sweep(spec, *overrides, restart=restart)
        protosweep.sync()
        with monkeypatch.context() as patch:
            patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{other}")
            protosweep.sync()
        assert rows_in(mirrored.home / "mlflow.db") == rows_in(other)
    assert {row.split()[0] for row in rows_in(other)} >= {"runs", "metrics", "latest_metrics", "params", "tags"}
