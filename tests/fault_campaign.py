"""Inject seeded faults into a real sweep, and check that the same command then finishes it properly.

    python -m tests.fault_campaign --faults 52

The full disk is a small tmpfs, which needs the right to mount one.
"""

import argparse
import contextlib
import os
import random
import re
import shutil
import signal
import subprocess
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import psutil

import protosweep
from protosweep.store import Store
from protosweep.system.environment import environment
from tests import support
from tests.support import servers
from tests.support.mock_llm import MockLLM

KINDS = ["driver", "worker", "sigterm", "llm actor", "full disk", "damaged files", "node", "mlflow"]
KINDS += ["script: driver", "script: worker", "script: child", "script: hang", "script: full disk"]
XS, SEEDS, STEPS = [0.0, 1.0, 2.0, 3.0], [0, 1, 2], 12
TAG = "PROTOSWEEP_TEST_SWEEP"


class Sweep:
    """A grid of 12 runs, driven from the command line."""

    def __init__(self, folder, env=None, mirror=None, notes=None, **params):
        self.folder, self.home, notes = folder, folder / "home", notes or folder / "notes"
        self.log, self.slow = notes / "steps", notes / "slow"
        notes.mkdir(parents=True, exist_ok=True)
        self.home.mkdir(parents=True, exist_ok=True)
        self.log.touch()
        if mirror:
            shutil.copy(mirror, self.home / "mlflow.db")
        shutil.copy(support.REPOSITORY / "tests/support/walker.py", folder)
        self.spec = {
            "name": "walk",
            "method": "walker:Walker",
            "params": {"log": str(self.log), **params},
            "shared": [str(notes)],
            "space": {"x": XS},
            "search": {"sampler": "grid", "seeds": SEEDS, "race": False},
            "describe": {"batch": 1},
        }
        support.write_spec(self.spec, folder / "spec.yaml")
        self.env = dict(env or os.environ) | {TAG: str(folder), "PROTOSWEEP_HOME": str(self.home)}

    def start(self, *arguments):
        self.output = self.log.with_name("output")
        with self.output.open("a") as output:
            command = [*support.COMMAND, "sweep", "spec.yaml", *arguments]
            self.driver = subprocess.Popen(
                command, cwd=self.folder, env=self.env, stdout=output, stderr=output, start_new_session=True
            )
        return self

    def wait(self):
        return self.driver.wait(400)

    def go_on(self):
        assert self.start().wait() == 0, self.output.read_text()

    def steps(self):
        return [line.split() for line in self.log.read_text().splitlines()]

    def until_step(self, count):
        support.wait_until(lambda: len(self.steps()) >= count or self.driver.poll() is not None)
        assert self.driver.poll() is None, self.output.read_text()
        return self.steps()[-1]

    def done(self):
        runs = protosweep.status(home=self.home)["runs"]
        return {
            (run["params"]["x"], run["seed"]): (run["id"], run["metrics"]) for run in runs if run["state"] == "done"
        }

    def damage_files(self, draw):
        """Cut short a finished run's record, one of the sweep's own files, and a checkpoint."""
        finished = draw.choice(sorted(run_id for run_id, _ in self.done().values()))
        unfinished = [path.parent for path in sorted(self.home.glob("runs/*/latest.safetensors"))]
        own = draw.choice(sorted(self.home.glob("sweeps/walk/**/[!.]*.json")))
        checkpoint = draw.choice(sorted(draw.choice(unfinished).glob("*.safetensors")))
        for path in (Store(self.home).run_folder(finished).record, own, checkpoint):
            os.truncate(path, draw.randrange(path.stat().st_size - 2))

    def run_alone(self, x, seed):
        overrides = [f"x={x}", f"log={self.log.parent}/reference", "pause=0"]
        return protosweep.run(self.spec, *overrides, seed=seed, home=self.folder / "unbroken")

    def unbroken(self):
        with contextlib.chdir(self.folder):
            records = {(x, seed): self.run_alone(x, seed) for x in XS for seed in SEEDS}
        return {key: (record.key, record.metrics) for key, record in records.items()}

    def check_finished(self, done_before, steps_before, mlflow=None):
        store = Store(self.home)
        done = {key: (store.record(run_id).key, metrics) for key, (run_id, metrics) in self.done().items()}
        assert done == self.unbroken()
        assert not {(float(x), int(seed)) for x, seed, *_ in self.steps()[steps_before:]} & done_before.keys(), (
            "a finished run was trained again"
        )
        assert Counter(run.info.status for run in support.mlflow_runs(mlflow or self.home, "walk")[1]) == {
            "FINISHED": 16
        }
        trials = support.study(self.home, "walk").trials
        assert [(trial.params["x"], trial.state.name) for trial in trials] == [(x, "COMPLETE") for x in XS]
        support.wait_until(lambda: not servers.marked(TAG, str(self.folder)), 30)


class ScriptSweep(Sweep):
    """The same grid, with a script as its method."""

    def __init__(self, folder, env=None, mirror=None):
        super().__init__(folder, env, mirror)
        shutil.copy(support.REPOSITORY / "tests/support/walker_script.py", folder)
        del self.spec["method"], self.spec["params"]
        self.spec |= {"command": "python -S walker_script.py {x} {seed}", "read": {"val/score": r"score=(\S+)"}}
        support.write_spec(self.spec | {"timeout": 5}, folder / "spec.yaml")
        self.env |= {"WALKER_LOG": str(self.log), "WALKER_PAUSE": "0.03"}

    def run_alone(self, x, seed):
        with environment({"WALKER_LOG": os.devnull, "WALKER_PAUSE": "0"}):
            return protosweep.run(self.spec, f"x={x}", seed=seed, home=self.folder / "unbroken")


class Campaign(contextlib.ExitStack):
    """Holds the servers that faults share. Each starts when a fault first needs it. `go_on` resumes a sweep."""

    def __init__(self, mirror=None, go_on=Sweep.go_on):
        super().__init__()
        self.go_on = go_on
        self.mirror, self.nodes, self.mlflow = mirror, None, None
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.llm = self.enter_context(contextlib.closing(MockLLM()))

    def inject(self, faults, seed):
        """`faults` is one of `KINDS`, or several that hit the same sweep, joined by ' + '."""
        draw, folder = random.Random(f"{faults} {seed}"), self.folder / re.sub(r"\W+", "-", f"{faults}-{seed}")
        is_script, kinds = faults.startswith("script: "), faults.removeprefix("script: ").split(" + ")
        last = kinds[-1]
        with contextlib.ExitStack() as exits:
            exits.enter_context(environment({"OPENAI_BASE_URL": self.llm.url}))
            site = folder, self._prepare(last, folder, exits), self.mirror
            sweep = (ScriptSweep(*site) if is_script else Sweep(*site, talks="llm actor" in kinds)).start()
            exits.callback(lambda: servers.kill(servers.marked(TAG, str(folder))))
            moments = sorted(draw.randint(30, 100) for _ in kinds)
            for kind, moment in zip(kinds, moments, strict=True):
                if kind == "llm actor":
                    self._kill_llm_actor(draw)
                else:
                    self._strike(kind, sweep, sweep.until_step(moment), draw)
            done, steps = sweep.done(), len(sweep.steps())
            status = sweep.wait()
            if last in ("worker", "sigterm", "llm actor", "node", "mlflow"):
                assert status == 0, sweep.output.read_text()  # it needs no second command
            if "sigterm" in kinds:
                assert len(sweep.steps()) == len(XS) * len(SEEDS) * STEPS, "a step was repeated"
            if last in ("child", "hang"):
                assert status == 1 and ("SIGKILL" if last == "child" else "timeout") in sweep.output.read_text()
            if last in ("driver", "full disk", "damaged files", "mlflow", "child", "hang"):
                support.wait_until(lambda: not servers.marked(TAG, str(folder)), 60)
                done, steps = sweep.done(), len(sweep.steps())
                self._aftermath(last, sweep, draw)
                self.go_on(sweep)
            sweep.check_finished(done, steps, self.mlflow.url if last == "mlflow" else None)
            if last == "mlflow":
                client, _ = support.mlflow_runs(self.mlflow.url, "walk")
                client.rename_experiment(client.get_experiment_by_name("walk").experiment_id, f"walk-{seed}")

    def _prepare(self, kind, folder, exits):
        if kind == "full disk":
            (folder / "home").mkdir(parents=True)
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "none", folder / "home"], check=True)
            exits.callback(subprocess.run, ["umount", "--lazy", folder / "home"])
        if kind == "mlflow":
            self.mlflow = self.mlflow or self.enter_context(contextlib.closing(servers.Server.mlflow(self.folder)))
            return os.environ | {"MLFLOW_TRACKING_URI": self.mlflow.url}
        if kind == "node":
            if self.nodes is None:
                self.nodes = self.enter_context(contextlib.closing(servers.Nodes()))
                self.nodes.add_worker(1)
            self.nodes.add_worker(1)
            return self.nodes.driver_env()
        return None

    def _kill_llm_actor(self, draw):
        calls, self.llm.delay = len(self.llm.calls) + draw.randint(1, 5), 0.4
        support.wait_until(lambda: len(self.llm.calls) >= calls)
        actors = [
            one for one in psutil.Process().children(recursive=True) if servers.title(one).startswith("ray::MapWorker")
        ]
        assert actors
        servers.kill(actors)
        self.llm.delay = 0

    def _strike(self, kind, sweep, step, draw):
        if isinstance(sweep, ScriptSweep) and kind in ("worker", "child", "hang"):
            script = support.wait_until(lambda: _held_still(sweep))
            if kind != "hang":
                (script if kind == "child" else script.parent()).kill()
        elif kind in ("worker", "sigterm"):
            worker = support.wait_until(lambda: _worker_of_the_last_step(sweep))
            worker.send_signal(signal.SIGKILL if kind == "worker" else signal.SIGTERM)
        elif kind == "node":
            servers.kill(servers.marked(servers.NODE_MARK, step[4]))
        elif kind == "mlflow":
            self.mlflow.close()
        elif kind == "full disk":
            with contextlib.suppress(OSError), open(sweep.home / "ballast", "wb", buffering=0) as ballast:
                while True:
                    ballast.write(bytes(4096))
        else:
            if kind == "damaged files":  # stop inside a run, so that there is a checkpoint to damage
                support.wait_until(lambda: 4 <= int(sweep.steps()[-1][2]) <= 8)
                os.kill(int(sweep.steps()[-1][3]), signal.SIGKILL)
            else:
                time.sleep(draw.uniform(0, 0.1))
            sweep.driver.kill()

    def _aftermath(self, kind, sweep, draw):
        if kind == "full disk":
            (sweep.home / "ballast").unlink()
        elif kind == "mlflow":
            self.mlflow.start()
        elif kind == "damaged files":
            sweep.damage_files(draw)


def _worker_of_the_last_step(sweep):
    """Its fork server lies between. None if that run has just ended."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(int(sweep.steps()[-1][3])).parent().parent()


def _held_still(sweep):
    """The script that took the last step, now stopped. None if it ended first."""
    with contextlib.suppress(psutil.NoSuchProcess):
        _, _, step, pid = sweep.steps()[-1]
        if int(step) < STEPS - 4:
            script = psutil.Process(int(pid))
            script.suspend()
            support.wait_until(lambda: script.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE))
            return script if script.status() == psutil.STATUS_STOPPED else None
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=52)
    parser.add_argument("--seed", type=int, default=0, help="the first round's seed")
    options = parser.parse_args()
    outcomes = Counter()
    with Campaign() as campaign:
        campaign.mirror = support.empty_mirror(campaign.folder)
        for number in range(options.faults):
            seed, kind = options.seed + number // len(KINDS), KINDS[number % len(KINDS)]
            try:
                campaign.inject(kind, seed)
                outcome = "recovered"
            except AssertionError:
                outcome = "FAILED"
                traceback.print_exc()
            outcomes[kind, outcome] += 1
            print(kind, seed, outcome, flush=True)
    print(*(f"{kind}: {count} {outcome}" for (kind, outcome), count in outcomes.items()), sep="\n")
    raise SystemExit(any(outcome == "FAILED" for _, outcome in outcomes))


if __name__ == "__main__":
    main()
