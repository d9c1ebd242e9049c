"""One attempt at a script's run: it is started in a private folder, and its output is read as it comes."""

import json
import os
import select
import socket
import subprocess
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import yaml

from protosweep.errors import RunError
from protosweep.runs.attempt import Attempt
from protosweep.runs.process_group import how_it_ended, process_group
from protosweep.runs.readers.readings import Readings
from protosweep.runs.sandbox.hooks import sitecustomize
from protosweep.runs.sandbox.private_folder import PrivateFolder
from protosweep.runs.sandbox.project import SOURCE_SUFFIXES, suffix_of
from protosweep.runs.sandbox.project_inputs import content_paths, in_private_folder
from protosweep.runs.sandbox.reads import Seen, files_read
from protosweep.runs.sandbox.seal import Seal
from protosweep.runs.script.command_line import renamed_keys
from protosweep.runs.script.script import Script, files_of_run, search_path, with_run_values
from protosweep.system.environment import outer_environment
from protosweep.system.files import write_text
from protosweep.system.lines import Lines
from protosweep.system.progress import duration
from protosweep.trainables.core import Settings

LOOK_EVERY_SECONDS, LOOK_AT_FILES_SECONDS = 0.1, 1.0
# Once the script has exited, a filter such as `tee` may still hold its last lines.
QUIET_SECONDS, DRAIN_SECONDS = 2.0, 30.0


class ScriptRun:
    """After `proceed`, `sources` are the code that it read, and `versions` those of the Python that it started."""

    def __init__(self, script: Script, attempt: Attempt, settings: Settings) -> None:
        self.script, self.attempt, self.settings = script, attempt, settings
        self.job, self.folder = attempt.job, attempt.folder
        self.readings = Readings(script.sources)
        self.sources: list[Path] = []
        self.versions: dict[str, str] = {}
        self._next_look = 0.0
        attempt.record.log_start = self.folder.log.stat().st_size
        if attempt.resumes:
            self.readings.recall(self.folder, attempt.record.log_start)
        else:
            self.folder.metric_lines.unlink(missing_ok=True)
            self.folder.wandb_calls.unlink(missing_ok=True)

    def proceed(self) -> Generator[None, None, None]:
        """Yields several times a second. Closing it ends the script, with all that it started."""
        script, snapshot = self.script, self.script.snapshot
        with ExitStack() as exits:
            private = PrivateFolder.taken_for(snapshot)
            exits.callback(private.release)
            seal = Seal(private, snapshot, self.folder.journal)
            if script.config:
                seal.count_as_read(Seen({str(script.config)}))
            with seal.applied(self.job.id, self.folder.work, moved=True):
                yield from self._run(seal)
        seal.record_in(self.attempt, content_paths(self.settings).values())
        read = files_read(seal.seen, snapshot)
        self.sources = [snapshot.source_of(path) for path in read if suffix_of(path) in SOURCE_SUFFIXES]
        self.versions = dict(note.split(" ", 1) for note in seal.noted("version"))

    def _run(self, seal: Seal) -> Iterator[None]:
        working, timeout = seal.folder.inside(self.script.folder), self.job.timeout
        with ExitStack() as exits:
            arguments, variables = self._arguments(seal.folder), self._variables(seal, working)
            log = exits.enter_context(self.folder.log.open("ab"))
            if self.readings.takes_lines:
                self.folder.metric_lines.touch()
                self.appended = exits.enter_context(self.folder.metric_lines.open("rb"))
                self.appended.seek(0, os.SEEK_END)
            # Through a pipe, because a shell script that prints to a full disk goes on, and exits with 0.
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            process = exits.enter_context(process_group(arguments, log.write, cwd=working, env=variables, **streams))
            started, printed, appended = time.monotonic(), Lines(), Lines()
            for piece in self._output(process):
                log.write(piece)
                log.flush()
                self._read(printed.add(piece), appended)
                seal.protection.check()
                self._read_files_for_pruning(working)
                if timeout and time.monotonic() - started > timeout and process.poll() is None:
                    raise self.failure(f"the script was stopped at its timeout of {duration(timeout)}")
                yield
            self._read(printed.add(b"\n"), appended, ending=b"" if process.returncode else b"\n")
            if process.returncode:
                last = "".join(f": {line.strip()}" for line in self.readings.tail()[-1:])
                raise self.failure(f"the script {how_it_ended(process.returncode)}{last}")

    def _output(self, process: "subprocess.Popen[bytes]") -> Iterator[bytes]:
        """What the process prints, and empty pieces while it is quiet."""
        assert process.stdout is not None
        pipe = process.stdout.fileno()
        while process.poll() is None:
            if not select.select([pipe], [], [], LOOK_EVERY_SECONDS)[0]:
                yield b""
            elif piece := os.read(pipe, 2**16):
                yield piece
            else:  # it has closed its output
                with suppress(subprocess.TimeoutExpired):
                    process.wait(LOOK_EVERY_SECONDS)
                yield b""
        deadline, last_value_at = time.monotonic() + DRAIN_SECONDS, 0.0
        while select.select([pipe], [], [], QUIET_SECONDS)[0] and (piece := os.read(pipe, 2**16)):
            values_before = self.readings.values_read
            yield piece
            if self.readings.values_read > values_before:
                last_value_at = time.monotonic()
            if time.monotonic() > deadline:
                if last_value_at > deadline - QUIET_SECONDS:
                    raise self.failure(
                        f"figures were still being printed {duration(DRAIN_SECONDS)} after the script exited"
                    )
                return

    def _read(self, printed: list[str], appended: Lines, ending: bytes = b"") -> None:
        for line in printed:
            self.readings.printed(line)
        for line in appended.add(self.appended.read() + ending) if self.readings.takes_lines else ():
            self.readings.appended(line)

    def _read_files_for_pruning(self, working: Path) -> None:
        """Otherwise files are read once, at the end. Reading takes at most a tenth of the time."""
        if self.job.floor is None or time.monotonic() < self._next_look:
            return

        def find(pattern: str) -> list[Path]:
            files = files_of_run(self.folder, self.job.params, self.job.seed, pattern, working)
            return [path for path in files if path.stat().st_mtime >= self.attempt.record.started]

        started = time.monotonic()
        with suppress(RunError, OSError):  # a file may be half written
            self.readings.read_files(self.folder, find, self.attempt.record.attempts > 1, only=self.job.floor.metric)
        self._next_look = time.monotonic() + max(LOOK_AT_FILES_SECONDS, 10 * (time.monotonic() - started))

    def _wandb_variables(self) -> dict[str, str]:
        """W&B takes the run's settings as it would take those of its own agent."""
        given = {"seed": self.job.seed, "out": str(self.folder.out)}
        settings = {"seed": self.job.seed} | with_run_values(self.settings.active(), given)
        # The script may put an option of its own in the config under such a name.
        settings = {key: value for key, value in settings.items() if key not in renamed_keys(self.script.arguments)}
        self.folder.wandb_config.write_text(yaml.safe_dump({key: {"value": own} for key, own in settings.items()}))
        is_offline = self.script.uses_wandb or self.job.is_a_probe
        hooks = str(self.folder.wandb_calls), is_offline, str(self.folder.settings_seen) if self.job.is_a_probe else ""
        variables = {"WANDB_SWEEP_PARAM_PATH": str(self.folder.wandb_config)}
        variables[sitecustomize.HOOKS_VARIABLE] = json.dumps(hooks)
        return variables | ({"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"} if is_offline else {})

    def failure(self, why: str) -> RunError:
        return RunError("\n".join([*self.readings.tail(), why]))

    def _arguments(self, private: PrivateFolder) -> list[str]:
        script = self.script
        given = {"seed": self.job.seed, "out": str(self.folder.out)}
        params = with_run_values(in_private_folder(self.settings, private).active(), given)
        if script.config:
            text, copy = script.config_with(script.config_values(params))[0], self.folder.config(script.config.suffix)
            write_text(copy, text)
            if script.snapshot.has_file(script.config):
                # In the original's place, so that what it includes by a relative path is found.
                write_text(copy := private.inside(script.config), text)
            given["config"] = str(copy)
        started = set(map(str, script.entry_points))  # where the command names them by an absolute path
        return [str(private.inside(word)) if word in started else word for word in script.run_arguments(params, given)]

    def _variables(self, seal: Seal, working: Path) -> dict[str, str]:
        workspace, options = self.attempt.workspace, seal.guard_options()
        variables = {"OMP_NUM_THREADS": str(workspace.threads)} | outer_environment()
        for name in ("RANK", "LOCAL_RANK"):  # a run is no rank of whatever started the worker
            variables.pop(name, None)
        sealed = sitecustomize.Guard(**options).in_private_folder
        modules = [
            os.path.dirname(sitecustomize.__file__),
            *filter(None, variables.get("PYTHONPATH", "").split(os.pathsep)),
        ]
        variables |= {
            "PATH": os.pathsep.join(map(sealed, search_path().split(os.pathsep))),
            "PWD": str(working),
            "PYTHONPATH": os.pathsep.join(map(sealed, modules)),
            "PYTHONUNBUFFERED": "1",
            sitecustomize.VARIABLE: json.dumps(options),
        }
        variables |= self._wandb_variables()
        if any(path.endswith("/.venv") for path in options["passed"]):
            variables["UV_NO_SYNC"] = "1"  # or `uv run` would install this folder into the user's own environment
        variables |= dict.fromkeys(["MASTER_PORT", "PET_MASTER_PORT"], str(_free_port()))  # the second is torchrun's
        if self.readings.takes_lines:
            variables["PROTOSWEEP_METRICS"] = str(self.folder.metric_lines)
        if not workspace.gpu:
            variables["CUDA_VISIBLE_DEVICES"] = ""
        return variables


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return probe.getsockname()[1]
