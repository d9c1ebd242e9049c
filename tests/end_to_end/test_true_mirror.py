"""The mirror equals one that is rebuilt from nothing, but for what a user wrote in it."""

import itertools
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

import protosweep
from protosweep.errors import Interrupted
from protosweep.platform.mlflow.mirror import Mirror
from protosweep.system.environment import environment
from tests import support

# Each attempt prints another curve. Files in the home make it stop the sweep halfway, or fail.
SCRIPT = """
attempt=$(cat "$PROTOSWEEP_HOME/attempt")
echo "val=0.$attempt test=$2"
if [ -e "$PROTOSWEEP_HOME/stop-$2" ]; then
  touch "$PROTOSWEEP_HOME/sweeps/walk/stop-request"
  sleep 60
fi
if [ -e "$PROTOSWEEP_HOME/fail-$2" ]; then
  echo "no luck"
  exit 1
fi
echo "val=$1.$2 test=7$1.$2"
"""
SPEC = {
    "name": "walk",
    "command": "sh walk.sh {x} {seed}",
    "read": {"val/acc": r"val=(\S+)", "test/acc": r"test=(\S+)"},
}
NOTE = "mlflow.note.content"


class LiveMirror:
    """It writes at every change, where the product's process writes now and then."""

    def __init__(self, sweep):
        self.mirror = Mirror(sweep)

    def start(self):
        pass

    def changed(self, configuration):
        self.mirror.sync([configuration], live=True)

    def close(self):
        self.mirror.sync_all(live=False)


class User:
    """Has one sweep, and does to it what users do."""

    def __init__(self, home):
        self.home, self.xs, self.searched, self.tested, self.attempts = home, [1, 2], [0], [7], 0
        support.write("walk.sh", SCRIPT)

    def resume(self, trouble="", restart=False):
        self.attempts += 1
        support.write(self.home / "attempt", str(self.attempts))
        marker = support.write(self.home / (trouble or "none"), "")
        search = {"sampler": "grid", "seeds": self.searched, "race": False}
        spec = SPEC | {"space": {"x": self.xs}, "search": search, "confirm": {"seeds": self.tested}}
        with suppress(Interrupted):
            protosweep.sweep(spec | support.may_ask_to_stop(), restart=restart)
        marker.unlink()

    def act(self, action, draw):
        if action == "retry":
            protosweep.retry("walk")
            return
        if action == "more values":
            self.xs = [*self.xs, max(self.xs) + 1]
        elif action == "more seeds":
            seeds = draw.choice([self.searched, self.tested])
            seeds.append(seeds[-1] + 1)
        elif action == "restart":
            self.xs = self.xs[1:] or self.xs
        trouble = f"{draw.choice(['stop', 'fail', 'none'])}-{draw.choice([self.searched, self.tested])[-1]}"
        self.resume(trouble, restart=action == "restart")


@pytest.fixture
def user(in_a_project, in_process, mirrored, monkeypatch):
    monkeypatch.setattr("protosweep.platform.driver.MirrorProcess", LiveMirror)
    return User(mirrored.home)


def rebuilt(home, empty_mirror):
    """In a database of its own."""
    uri = f"sqlite:///{shutil.copy(empty_mirror, home.parent / f'rebuilt-{random.getrandbits(32)}.db')}"
    with environment({"MLFLOW_TRACKING_URI": uri}):
        protosweep.sync()
    return uri


def seeds_and_parents(home):
    client, runs = support.mlflow_runs(home, "walk")
    return client, {run.info.run_name: run for run in runs}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.essential
def test_after_any_sequence_the_mirror_is_one_rebuilt_from_nothing(seed, user, home, empty_mirror):
    draw = random.Random(seed)
    for action in [
        "resume",
        *draw.sample(["resume", "retry", "more values", "more seeds", "more seeds", "restart"], 5),
    ]:
        user.act(action, draw)
        live = support.mirror_content(home, "walk")
        assert live == support.mirror_content(rebuilt(home, empty_mirror), "walk"), action


def test_a_resumed_script_has_one_true_curve_and_a_users_words_are_kept(user, home):
    user.resume("stop-0")
    client, runs = seeds_and_parents(home)
    stopped = runs["seed 0: #0 x=1"]
    assert (stopped.data.tags["state"], stopped.info.status) == ("interrupted", "SCHEDULED")
    client.set_tag(stopped.info.run_id, NOTE, "my words")
    client.set_tag(stopped.info.run_id, "mine", "too")
    client.update_run(runs["#0 x=1"].info.run_id, name="my name")
    client.set_experiment_tag(stopped.info.experiment_id, NOTE, "my experiment")
    user.resume()
    protosweep.sync()
    client, runs = seeds_and_parents(home)
    resumed = runs["seed 0: #0 x=1"]
    assert [point.value for point in client.get_metric_history(resumed.info.run_id, "epoch/val/acc")] == [0.2, 1.0]
    assert (resumed.data.tags[NOTE], resumed.data.tags["mine"]) == ("my words", "too") and "my name" in runs
    assert client.get_experiment_by_name("walk").tags[NOTE] == "my experiment"


def test_what_a_user_writes_while_the_sweep_runs_is_kept(user, home, monkeypatch):
    close = LiveMirror.close

    def write_and_close(mirror):
        client, runs = seeds_and_parents(home)
        client.set_tag(runs["#0 x=1"].info.run_id, NOTE, "my words")
        close(mirror)

    monkeypatch.setattr(LiveMirror, "close", write_and_close)
    user.resume()
    assert seeds_and_parents(home)[1]["#0 x=1"].data.tags[NOTE] == "my words"


def test_a_users_own_tags_and_a_renamed_experiment_are_kept(user, home):
    user.resume("stop-7")
    client, runs = seeds_and_parents(home)
    own = {"dataset": "cifar", "reason": "my favourite", "choice": "mine"}
    for name, (key, value) in itertools.product(["#1 x=2", "seed 0: #1 x=2"], own.items()):
        client.set_tag(runs[name].info.run_id, key, value)
    experiment = runs["#1 x=2"].info.experiment_id
    client.rename_experiment(experiment, "for the paper")
    user.searched.append(1)
    user.resume()
    runs = {run.info.run_name: run for run in client.search_runs([experiment])}
    assert all(runs[name].data.tags.items() >= own.items() for name in ("#1 x=2", "seed 0: #1 x=2"))
    assert "seed 1: #1 x=2" in runs and client.get_experiment_by_name("walk") is None


def test_while_a_sweep_goes_on_no_row_says_what_was_true_when_it_stopped(user, home, monkeypatch):
    user.searched.append(1)
    user.resume("stop-1")
    assert "its state is stopped" in seeds_and_parents(home)[1]["#0 x=1"].data.tags[NOTE]
    monkeypatch.setattr(LiveMirror, "close", lambda _mirror: None)
    user.resume()
    tags = seeds_and_parents(home)[1]["#0 x=1"].data.tags
    assert (tags["state"], tags["reason"], tags["choice"]) == ("done", "", "") and "stopped" not in tags[NOTE]


def test_the_report_lies_under_the_choice_alone(user, home):
    for best in (2, 3):
        user.xs = [*range(1, best + 1)]
        user.resume()
        client, runs = support.mlflow_runs(home, "walk")
        (host,) = [run for run in runs if client.list_artifacts(run.info.run_id, "report")]
        assert (host.data.tags["choice"], host.data.params["x"]) == ("chosen, on fresh seeds", str(best))


def test_a_mean_goes_when_an_added_seed_fails_and_a_beaten_choice_is_not_to_be_reported(user, home):
    user.resume()
    user.xs.append(3)
    user.resume()
    _, runs = support.mlflow_runs(home, "walk")
    (beaten,) = [run.data.tags for run in runs if run.data.tags["state"] == "superseded"]
    assert "nothing to report" in beaten[NOTE] and "ones to report" not in beaten[NOTE]
    user.searched.append(1)
    user.resume("fail-1")
    _, runs = seeds_and_parents(home)
    parent, seed = runs["#2 x=3"], runs["seed 1: #2 x=3"]
    assert not parent.data.metrics and parent.data.tags["state"] == seed.data.tags["state"] == "failed"
    assert (
        parent.data.tags["reason"] == f"Seed 1 failed: {seed.data.tags['reason']}"
        and "no luck" in parent.data.tags["reason"]
    )


def test_each_seed_has_its_log_masked_as_logs_is(user, home):
    user.resume()
    client, runs = seeds_and_parents(home)
    logs = {}
    for name in ("seed 0", "seed 7"):
        (run,) = [run for own, run in runs.items() if own.startswith(name) and run.data.params["x"] == "2"]
        logs[name] = Path(client.download_artifacts(run.info.run_id, "output.log")).read_text()
        assert logs[name] == "".join(protosweep.logs(run.data.tags["run_id"]))
    assert ["test=72" in log for log in logs.values()] == [False, True]
    assert len({run.data.tags["arm"] for run in runs.values()}) == 1
