"""A draft from what a brief run of a script has shown."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from protosweep.drafts.draft import Draft
from protosweep.drafts.metrics import entries_for
from protosweep.drafts.probe import Option, Prober, Seen, settings_in
from protosweep.errors import listing
from protosweep.runs.sandbox.hooks.library_hooks import OUTPUT, OUTPUT_KEYS
from protosweep.spec.metric_names import sign_in_name, split_of, without_split

SEED_KEYS = ("seed", "random_seed", "manual_seed", "seed_everything", "random_state")
CONFIG_KEYS = ("config", "cfg", "config_file")
SEARCHED_BY_FACTORS = re.compile(r"(base_)?(lr|learning_rate|wd|weight_decay)")
MOST_LISTED = 30
NOT_RUN = "EDIT: the script was not run, so nothing is known of it. `protosweep init --yes` runs it briefly."


def draft_for_script(script: Path, arguments: Sequence[str], prober: Prober) -> Draft:
    name = os.path.relpath(script, prober.folder)
    start = {".py": ["python", name], ".sh": ["bash", name]}.get(script.suffix, [f"./{name}"])
    draft = Draft(script.stem, [*start, *arguments])
    seen = prober.run(draft, {})
    if seen is None:
        draft.remarks.append(NOT_RUN)
        return draft
    if seen.problem:
        draft.remarks.append(f"EDIT: the script did not come to its end: {seen.problem}.")
    draft.read = entries_for(seen.metrics, "best" if seen.keeps_its_best else "last")
    if validation := [metric for metric in draft.read if split_of(metric) == "val"]:
        tested = {without_split(metric) for metric in draft.read if metric not in validation}
        draft.search["metric"] = max(
            validation, key=lambda one: (without_split(one) in tested, sign_in_name(one) or -2)
        )
    else:
        draft.remarks.append("EDIT: no figure had 'val' or 'eval' in its name. A search needs one, under `read`.")
    if seen.hydra:
        _choose_space(draft, seen.hydra)
        draft.command += [f"{key}={{{key}}}" for key in draft.space]
    else:
        _add_options(draft, seen, _with_given_values(draft, seen.options), prober.folder)
    add_seed(draft, seen)
    return draft


def _with_given_values(draft: Draft, options: dict[str, Option]) -> dict[str, Any]:
    """Each option's present value: the one in the command, or else its default."""
    values = {key: option.default for key, option in options.items()}
    for key, option in options.items():
        for word, following in zip(draft.command, [*draft.command[1:], ""], strict=True):
            if option.flag in (word, word.partition("=")[0]):
                text = following if word == option.flag else word.partition("=")[2]
                values[key] = float(text) if re.fullmatch(r"[\d.]+(e-?\d+)?", text) else text
    return values


def _set_option(draft: Draft, option: Option, text: str) -> None:
    """In place of any value that the command has for it."""
    for place, word in enumerate(draft.command):
        if option.flag in (word, word.partition("=")[0]):
            del draft.command[place : place + (2 if word == option.flag else 1)]
            break
    draft.command += [option.flag, text]


def _add_options(draft: Draft, seen: Seen, values: dict[str, Any], folder: Path) -> None:
    configured: dict[str, Any] = {}
    for key in CONFIG_KEYS:
        if key in values and not configured and (configured := settings_in(folder / str(values[key]))):
            draft.config = values[key]
            _set_option(draft, seen.options[key], "{config}")
    through_wandb = seen.wandb_config if any("wandb" in source for source in draft.read.values()) else {}
    _choose_space(
        draft, through_wandb | {key: value for key, value in values.items() if value is not None} | configured
    )
    for key, option in seen.options.items():
        is_missing = option.is_required and values[key] is None and key not in SEED_KEYS
        if is_missing and key in OUTPUT_KEYS:
            _set_option(draft, option, OUTPUT)
        elif key in draft.space:
            _set_option(draft, option, f"{{{key}}}")
        elif is_missing:
            _set_option(draft, option, f"{{{key}}}")
            draft.params[key] = "EDIT"
    if not seen.options.keys() & set(SEED_KEYS):
        draft.params |= {key: "{seed}" for key in configured if key.rpartition(".")[2] in SEED_KEYS}
    if others := [key for key in [*seen.options, *configured, *through_wandb] if key not in (*draft.space, *SEED_KEYS)]:
        draft.remarks.append(f"The script also has {listing(dict.fromkeys(others), MOST_LISTED)}.")


def add_seed(draft: Draft, seen: Seen) -> None:
    if any("{seed}" in str(part) for part in [*draft.command, *draft.params.values()]):
        return
    in_hydra = [key for key in seen.hydra if key.rpartition(".")[2] in SEED_KEYS]
    if flagged := [key for key in SEED_KEYS if key in seen.options]:
        _set_option(draft, seen.options[flagged[0]], "{seed}")
    elif in_hydra:
        draft.command.append(f"{min(in_hydra, key=len)}={{seed}}")
    elif "seed" not in seen.wandb_config:  # each run's config has that
        draft.remarks.append("EDIT: no seed was found. Pass {seed} to the script, or have it read PROTOSWEEP_SEED.")


def _choose_space(draft: Draft, values: dict[str, Any]) -> None:
    """The settings that most people search, around their present values. Those are the baseline."""
    for key, value in values.items():
        name = key.rpartition(".")[2]
        if type(value) not in (int, float) or value <= 0:
            continue
        if SEARCHED_BY_FACTORS.fullmatch(name):
            draft.space[key] = {"low": float(f"{value / 10:.6g}"), "high": float(f"{value * 10:.6g}"), "log": True}
        elif name == "dropout" and value < 0.9:
            draft.space[key] = {"low": round(max(value - 0.2, 0.0), 6), "high": round(min(value + 0.2, 0.9), 6)}
        if key in draft.space:
            draft.baseline[key] = value
