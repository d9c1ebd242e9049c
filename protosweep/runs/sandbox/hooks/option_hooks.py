"""For `init` alone: notes a script's options with the values that they really had. It must run in any Python."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from typing import Any

EPOCH_KEYS = ("epochs", "num_epochs", "n_epochs", "max_epochs", "num_train_epochs")
BRIEF_EPOCHS = 2
OUTPUT_KEYS = ("output_dir", "out_dir", "outdir", "save_dir", "log_dir", "logdir", "work_dir")
CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".keras", ".h5", ".pkl", ".tar")
OUTPUT = "run-output"


def _note_option(note: Callable, flags: list[str], value: Any, default: Any = None, is_required: bool = False) -> None:
    if flags and "--help" not in flags:
        note({"flags": list(flags), "value": value, "default": default, "required": is_required})


def _is_long(name: str, default: Any) -> bool:
    return name in EPOCH_KEYS and isinstance(default, (int, float)) and default > BRIEF_EPOCHS


def follow_argparse(note: Callable, argparse: Any) -> None:
    """It also names an output folder that is required, and shortens the default number of epochs."""
    real_parse = argparse.ArgumentParser.parse_known_args

    def parse(parser: Any, *arguments: Any, **options: Any) -> Any:
        actions = [
            (action, action.required, action.default) for action in parser._actions
        ]  # argparse has no public list of them
        for action, is_required, _ in actions:
            if _is_long(action.dest, action.default):
                action.default = BRIEF_EPOCHS
            if is_required and action.option_strings and action.dest in OUTPUT_KEYS:
                action.required, action.default = False, OUTPUT
        parsed = None
        try:
            parsed = real_parse(parser, *arguments, **options)
            return parsed
        finally:
            for action, is_required, default in actions:
                value = getattr(parsed[0], action.dest, None) if parsed else None
                _note_option(note, action.option_strings, value, default, is_required)

    argparse.ArgumentParser.parse_known_args = parse


def follow_click(note: Callable, click: Any) -> None:
    real_parse = click.Command.parse_args

    def parse(command: Any, context: Any, arguments: Any) -> Any:
        options = [one for one in command.params if one.param_type_name == "option"]
        defaults = [one.default for one in options]
        for one in options:
            if _is_long(one.name, one.default):
                one.default = BRIEF_EPOCHS
        try:
            return real_parse(command, context, arguments)
        finally:
            for one, default in zip(options, defaults):
                _note_option(note, one.opts, context.params.get(one.name), default, one.required)

    click.Command.parse_args = parse


def _note_nested(note: Callable, values: dict, prefix: str = "--") -> None:
    for key, value in values.items():
        if isinstance(value, dict):
            _note_nested(note, value, f"{prefix}{key}.")
        else:
            _note_option(note, [prefix + key, prefix + key.replace("_", "-")], value)


def follow_jsonargparse(note: Callable, jsonargparse: Any) -> None:
    """LightningCLI stands on it. A subcommand's options are given without its name."""
    real_parse = jsonargparse.ArgumentParser.parse_args

    def parse(parser: Any, *arguments: Any, **options: Any) -> Any:
        parsed = real_parse(parser, *arguments, **options)
        values = parsed.as_dict()
        _note_nested(note, values.get(values.get("subcommand"), values))
        return parsed

    jsonargparse.ArgumentParser.parse_args = parse


def follow_tyro(note: Callable, tyro: Any) -> None:
    real_cli = tyro.cli

    def cli(*arguments: Any, **options: Any) -> Any:
        parsed: Any = real_cli(*arguments, **options)
        if dataclasses.is_dataclass(type(parsed)):
            _note_nested(note, dataclasses.asdict(parsed))
        return parsed

    tyro.cli = cli


def note_a_best_checkpoint(note: Callable, event: str, arguments: tuple) -> None:
    """An audit hook. A script may also read one only to copy it, so the name must say that it is the best."""
    if event == "open" and arguments[2] & os.O_ACCMODE == os.O_RDONLY:
        name = os.path.basename(str(arguments[0]))
        if name.endswith(CHECKPOINT_SUFFIXES) and "best" in name.lower():
            note({"loaded": name})


BY_LIBRARY = {
    "argparse": follow_argparse,
    "click": follow_click,
    "jsonargparse": follow_jsonargparse,
    "tyro": follow_tyro,
}
