"""A user's script as a method: its folder, its config, and the arguments of one run."""

import os
import re
import shutil
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from protosweep.errors import InputError, listing, unknown
from protosweep.runs.command_line import filled, keys_that_null_drops, placeholders, split_command
from protosweep.runs.sandbox.project import is_under
from protosweep.runs.sandbox.snapshot import Snapshot
from protosweep.runs.script.config_copy import config_with, moves_aliases
from protosweep.spec.metric_names import is_test
from protosweep.spec.nesting import ABSENT, leaves, value_at
from protosweep.spec.sections import OwnCode
from protosweep.spec.sources import Source
from protosweep.spec.yaml_reader import MAX_BYTES, parse_yaml
from protosweep.system.environment import search_path
from protosweep.system.files import read_user_text

GIVEN_BY_THE_RUN = ("seed", "config", "out")
SOURCE_SUFFIXES = (".py", ".sh", ".bash")


def entry_points(arguments: list[str], folder: Path, is_file: Callable[[str], bool] = os.path.isfile) -> list[Path]:
    """The source files that the command starts."""
    names = []
    for position, argument in enumerate(arguments):
        if position and arguments[position - 1] == "-m":
            names += [argument.replace(".", "/") + ending for ending in (".py", "/__main__.py")]
        elif argument.endswith(SOURCE_SUFFIXES) or (position == 0 and argument.startswith("./")):
            names.append(argument)
    return [Path(path) for name in names if is_file(path := os.path.abspath(folder / name))]


def script_folders(command: str | list[str], folders: Sequence[Path]) -> list[Path]:
    """The one to run in, which is the first that holds a file that the command names. Then those of such files."""
    arguments = split_command(command)
    folder = next((folder for folder in folders if entry_points(arguments, folder)), folders[0])
    return [folder, *(path.parent for path in entry_points(arguments, folder) if folder not in path.parents)]


class Script:
    """It knows the project only by its snapshot."""

    uses_gpu = True

    def __init__(self, code: OwnCode, snapshot: Snapshot) -> None:
        self.arguments, self.sources = split_command(code.command or ""), code.sources
        self.test_arguments = split_command(code.test_command) if code.test_command else []
        self.ignores_seed = code.ignores_seed
        self.labels = code.examples.labels if code.examples else None
        self.uses_wandb = any(source.wandb for source in self.sources.values())
        self.snapshot, self.folder = snapshot, Path(snapshot.project.folder)
        self.entry_points = entry_points(self.arguments, self.folder, snapshot.has_file)
        self.config = Path(os.path.abspath(self.folder / Path(code.config).expanduser())) if code.config else None
        if self.config and not snapshot.has_file(self.config):
            if not self.config.is_file():
                raise InputError(f"the config {self.config} does not exist")
            if "config" not in self.keys:
                raise InputError(
                    f"the config '{code.config}' is not inside {self.folder}, so a run cannot have its own: pass the "
                    "script {config}"
                )

    @property
    def keys(self) -> set[str]:
        return placeholders(self.arguments)

    @property
    def name(self) -> str:
        return Path(self.entry_points[0] if self.entry_points else self.arguments[0]).name

    def named_outside(self, texts: Iterable[str]) -> Iterator[tuple[str, Path]]:
        """What these texts name, alone or after an equals sign, that a run does not reach through its own folder."""
        for text in dict.fromkeys(whole.rpartition("=")[2] for whole in texts):
            path = os.path.abspath(self.folder / text)
            is_sealed = not os.path.isabs(text) and is_under(path, self.snapshot.project.roots)
            if text and not is_sealed and Path(path) not in self.entry_points and os.path.exists(path):
                yield text, Path(path)

    def files_outside(self) -> list[str]:
        """Those that the command names, and its config if that is one."""
        named = [path for _, path in self.named_outside(self.arguments[1:]) if path.is_file()]
        if self.config and not self.snapshot.has_file(self.config):
            named.append(self.config)
        return list(map(str, named))

    def config_with(self, values: Mapping[str, Any]) -> tuple[str, list[str]]:
        assert self.config is not None
        return config_with(self.config, values, self.snapshot.source_of(self.config))

    def config_values(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """A setting that the command takes is set in the config only where the config has it too."""
        values = leaves(params)
        new = self.config_with(values)[1]
        return {key: value for key, value in values.items() if key not in new or not self.takes(key)}

    def moves_aliases(self, params: Mapping[str, Any]) -> bool:
        assert self.config is not None
        return moves_aliases(self.config, self.config_values(params), self.snapshot.source_of(self.config))

    def takes(self, key: str, test: bool = False) -> bool:
        """Whether the command, or with `test` either, has this setting, its mapping, or one of its entries."""
        names = placeholders(self.arguments + self.test_arguments) if test else self.keys
        return any(f"{key}.".startswith(f"{name}.") or name.startswith(f"{key}.") for name in names)

    def configured(self, key: str) -> Any:
        """The config's own value. `ABSENT` if it has none, or one that only the script's reader understands."""
        content = self._config_content()
        return value_at(content, key) if isinstance(content, dict) else ABSENT

    def _config_content(self) -> Any:
        assert self.config is not None
        try:
            return parse_yaml(read_user_text(self.snapshot.source_of(self.config), MAX_BYTES), self.config)
        except InputError:
            return None

    def sources_of(self, test: bool) -> dict[str, Source]:
        """Those that are read after the `test_command`, or after the other."""
        own = self.sources.items()
        return {metric: source for metric, source in own if not self.test_arguments or is_test(metric) == test}

    def run_arguments(self, params: Mapping[str, Any], given: Mapping[str, Any], test: bool = False) -> list[str]:
        arguments = self.test_arguments if test else self.arguments
        values = {key: value for key in placeholders(arguments) if (value := value_at(params, key)) is not ABSENT}
        return filled(arguments, values | dict(given))

    def _check_program(self, arguments: list[str]) -> None:
        program = arguments[0]
        copy = self.snapshot.contents.copied.get(os.path.abspath(self.folder / program)) if "/" in program else None
        installed = shutil.which(self.folder / program if "/" in program else program, path=search_path())
        if not (copy[2] & stat.S_IXUSR if copy else installed):
            raise InputError(f"the command's program '{program}' does not exist, or may not be executed")
        first = next((one for one in arguments if one.endswith(SOURCE_SUFFIXES)), "")
        if (
            first
            and not entry_points(arguments, self.folder, self.snapshot.has_file)
            and re.fullmatch(r"[\w./-]+", first)
        ):
            raise InputError(f"the command names {first}, which is not in {self.folder}")

    def _check_placeholders(self, params: Mapping[str, Any], searched: Collection[str]) -> None:
        entries = [
            [one.file, one.key, one.tensorboard, one.wandb, *one.where.values()] for one in self.sources.values()
        ]
        in_read = [text for entry in entries for text in entry if text]
        for where, texts in (("the command", self.arguments + self.test_arguments), ("'read'", in_read)):
            if "config" in placeholders(texts) and not self.config and "config" not in params:
                raise InputError(f"{where} has {{config}}, and the spec names no 'config' file")
            for key in sorted(placeholders(texts) - {*GIVEN_BY_THE_RUN, *searched}):
                if value_at(params, key) is ABSENT:
                    known = [*leaves(params), *searched, *GIVEN_BY_THE_RUN]
                    raise InputError(f"{where} has an {unknown('placeholder', key, known)}")

    def check(self, params: Mapping[str, Any], searched: Collection[str]) -> None:
        """Refuse a command that cannot start, a placeholder with no value, and a setting that would go nowhere."""
        for arguments in filter(None, [self.arguments, self.test_arguments]):
            self._check_program(arguments)
        if self.test_arguments and self.sources and not self.sources_of(test=True):
            raise InputError("'test_command' needs a test metric in 'read', with 'test' as a word of its name")
        self._check_placeholders(params, searched)
        if clash := [
            key for key in ("seed", "out") if key in self.keys and params.get(key, f"{{{key}}}") != f"{{{key}}}"
        ]:
            raise InputError(f"{{{clash[0]}}} is given by each run, so it cannot be a setting too")
        if self.config:
            if absent := self.config_with(self.config_values(params))[1]:
                content = self._config_content()
                known = list(leaves(content)) if isinstance(content, dict) and content else ["(it has none)"]
                raise InputError(
                    f"add the key to {self.config.name} if the script reads it. As it is, it is an "
                    f"{unknown('key', absent[0], known)}"
                )
        elif not self.uses_wandb and (unused := [key for key in leaves(params) if not self.takes(key, test=True)]):
            raise InputError(
                f"{listing(unused)} would not reach the script: put {{{unused[0]}}} in the command, or name a 'config'"
            )

    def is_given_its_seed(self, params: Mapping[str, Any], sources: Iterable[Path]) -> bool:
        """Or whether one of its `sources` may read that from the environment, or from W&B's config."""
        texts = [*self.arguments, *map(str, leaves(params).values())]
        if "seed" in self.keys or any("{seed}" in text or "PROTOSWEEP_SEED" in text for text in texts):
            return True
        name = b"PROTOSWEEP_SEED|config.{1,7}seed" if self.uses_wandb else b"PROTOSWEEP_SEED"
        return any(re.search(name, path.read_bytes()) for path in sources)

    def refuse_a_null_choice(self, values: Mapping[str, Any]) -> None:
        """`values` are those in which runs differ. If a null were left out, its run would get the script's default."""
        for key in sorted(keys_that_null_drops(self.arguments + self.test_arguments)):
            if value_at(values, key) is None:
                raise InputError(
                    f"{key} is null in some runs. Write {{{key}!s}} to pass None, {{{key}!j}} to pass null, or "
                    f"{{{key}?}} to leave the argument out, so that the script takes its own default"
                )
