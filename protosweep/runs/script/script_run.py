"""One attempt at a script's run."""

import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import yaml

from protosweep.errors import RunError
from protosweep.runs.attempt import Attempt
from protosweep.runs.command_line import renamed_keys, with_run_values
from protosweep.runs.process_group import PIPED, Process, how_it_ended
from protosweep.runs.readers.run_files import RunFiles
from protosweep.runs.sandbox.journal import add_notes
from protosweep.runs.sandbox.private_folder import PrivateFolder
from protosweep.runs.sandbox.project_inputs import covered_paths, in_private_folder
from protosweep.runs.sandbox.walls import forbid_writes
from protosweep.runs.script.script import Script, entry_points
from protosweep.runs.sealed_run import SealedRun
from protosweep.system.files import replacing, write_text
from protosweep.trainables.core import Settings

LOOK_AT_FILES_SECONDS = 0.2
EXCEPTION = re.compile(r"(\[rank\d+\]: )?[\w.]*(Error|Exception)(:|\(|$)")


class ScriptRun(SealedRun):
    """Of its command, or with `is_the_test` of its `test_command`."""

    what, grace = "the script", 10.0

    def __init__(self, script: Script, attempt: Attempt, settings: Settings, is_the_test: bool = False) -> None:
        super().__init__(attempt, script.snapshot, script.sources_of(is_the_test))
        self.script, self.settings, self.is_the_test = script, settings, is_the_test
        self.what = "the test_command" if is_the_test else self.what
        self.files = RunFiles(self.record, self.folder, self.snapshot.store)
        self._given = {"seed": self.job.seed, "out": str(self.folder.out)}
        self._is_offline = script.uses_wandb or self.job.is_a_probe
        self._next_look = 0.0

    def run(self) -> Iterator[None]:
        script, folder, params = self.script, self.folder, self.settings.active()
        if killed_in := PrivateFolder.at(folder.view, self.snapshot.store):
            killed_in.give_back(folder.work)
        if self.is_the_test:
            _unshare(folder.own_files())
        self.readings.keep_what_the_files_hold(self.files)
        add_notes(folder.journal, "covered", covered_paths(self.settings, self.job))
        if script.config:
            add_notes(folder.journal, "read", [self.snapshot.relative(str(script.config))])
        labels = [self.files.filled(script.labels)] if script.labels else []
        add_notes(folder.journal, "read", labels)
        seen = str(folder.settings_seen) if self.job.is_a_probe else ""
        hooks = {"wandb_calls": str(folder.wandb_calls), "is_offline": self._is_offline, "settings_seen": seen}
        yield from self.proceed([script.run_arguments(params, {}, self.is_the_test)[1:], params, labels], hooks)

    def _start(self, variables: dict[str, str], group: int) -> Process:
        arguments, variables = self._arguments(), variables | self._wandb_variables()
        if self.readings.takes_lines:
            variables["PROTOSWEEP_METRICS"] = str(self.folder.metric_lines)

        def start_behind_the_walls() -> Process:
            forbid_writes(self.seal.rules)
            return subprocess.Popen(arguments, cwd=variables["PWD"], env=variables, process_group=group, **PIPED)

        with ThreadPoolExecutor(1) as thread:  # the walls then bind only that thread, and the script
            return thread.submit(start_behind_the_walls).result()

    def _look(self, process: Process) -> Iterator[None]:
        if process.poll() is None:
            self.check_timeout()
        self._read_files_for_pruning()
        self.attempt.save_now_and_then()
        self.attempt.before_next_epoch(may_prune=process.poll() is None)
        yield

    def _check_ending(self, status: int) -> None:
        self.attempt.workspace.pause_point()  # the signal that stops the sweep may have reached the script too
        if status:
            lines = self.readings.tail()  # Hydra and torchrun print more after the exception
            cause = "".join(f": {line.strip()}" for line in (list(filter(EXCEPTION.match, lines)) or lines)[-1:])
            raise self.failure(f"{self.what} {how_it_ended(status)}{cause}")

    def _read_files_for_pruning(self) -> None:
        """Otherwise files are read once, at the end. Reading takes at most a tenth of the time."""
        if self.job.stoppable is None or time.monotonic() < self._next_look:
            return
        working = Path(self.seal.variables["PWD"])
        files = replace(self.files, working=working, wanted=lambda path: path.stat().st_mtime >= self.record.started)
        started = time.monotonic()
        with suppress(RunError, OSError):  # a file may be half written
            self.readings.read_files(files, only=self.job.stoppable.metric)
            self._take_the_curve()
        self._next_look = time.monotonic() + max(LOOK_AT_FILES_SECONDS, 10 * (time.monotonic() - started))

    def _wandb_variables(self) -> dict[str, str]:
        """W&B takes the run's settings as it would take those of its own agent."""
        settings = {"seed": self.job.seed} | with_run_values(self.settings.active(), self._given)
        # The script may put an option of its own in the config under such a name.
        settings = {key: value for key, value in settings.items() if key not in renamed_keys(self.script.arguments)}
        self.folder.wandb_config.write_text(yaml.safe_dump({key: {"value": own} for key, own in settings.items()}))
        variables = {"WANDB_SWEEP_PARAM_PATH": str(self.folder.wandb_config)}
        return variables | ({"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"} if self._is_offline else {})

    def _arguments(self) -> list[str]:
        script, private, given = self.script, self.seal.folder, dict(self._given)
        params = with_run_values(in_private_folder(self.settings, self.snapshot, private.root).active(), given)
        if script.config:
            text, copy = script.config_with(script.config_values(params))[0], self.folder.config(script.config.suffix)
            write_text(copy, text)
            if script.snapshot.has_file(script.config):
                # In the original's place, so that what it includes by a relative path is found.
                write_text(copy := private.inside(script.config), text)
            given["config"] = str(copy)
        arguments = script.run_arguments(params, given, self.is_the_test)
        # The command may name its script by an absolute path.
        started = set(map(str, entry_points(arguments, script.folder, script.snapshot.has_file)))
        return [str(private.inside(word)) if word in started else word for word in arguments]


def _unshare(paths: list[Path]) -> None:
    """A run that was read again shares its large files with another, which a write in place would change too."""
    for path in paths:
        if not path.is_symlink() and path.stat().st_nlink > 1:
            with replacing(path) as copy:
                shutil.copy2(path, copy)
