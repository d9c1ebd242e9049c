"""A draft from what a brief run of a script has shown."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from protosweep.drafts.draft import Draft
from protosweep.drafts.metrics import name_in_spec
from protosweep.drafts.probe import Option, Prober, Seen, settings_in
from protosweep.errors import listing
from protosweep.runs.sandbox.hooks.option_hooks import OUTPUT, OUTPUT_KEYS
from protosweep.spec.metric_names import sign_in_name, split_of, without_split
from protosweep.system.progress import say

SEED_KEYS = ("seed", "random_seed", "manual_seed", "seed_everything", "random_state")
CONFIG_KEYS = ("config", "cfg", "config_file")
SEARCHED_BY_FACTORS = re.compile(r"(base_)?(lr|learning_rate|wd|weight_decay)")
MOST_LISTED = 30
NO_VALIDATION = (
    "EDIT: no validation figure is certain, and a search needs one under `read`. If there is no validation data, as "
    "in reinforcement learning, add 'splits: none'."
)
NOT_RUN = "EDIT: the script was not run, so nothing is known of it. `protosweep init --yes` runs it briefly."


def draft_for_script(script: Path, arguments: Sequence[str], prober: Prober) -> Draft:
    name = os.path.relpath(script, prober.folder)
    start = {".py": ["python", name], ".sh": ["bash", name]}.get(script.suffix, [f"./{name}"])
    draft = Draft(script.stem, [*start, *arguments])
    seen = prober.run(draft, {})
    if seen is None:
        draft.remarks.append(NOT_RUN)
        return draft
    draft.read = seen.metrics.read()
    if validation := [metric for metric in draft.read if split_of(metric) == "val"]:
        tested = {without_split(metric) for metric in draft.read if metric not in validation}
        searched = max(validation, key=lambda one: (without_split(one) in tested, sign_in_name(one) or -2))
        draft.search["metric"] = searched
        draft.read[searched] |= {"keep": "best"} if seen.loads_its_best else {}
    else:
        draft.remarks.append(NO_VALIDATION)
    add_what_was_read(draft, seen)
    if seen.hydra:
        _choose_space(draft, seen.hydra)
        draft.command = [word for word in draft.command if word.partition("=")[0] not in draft.space]
        draft.command += [f"{key}={{{key}}}" for key in draft.space]
    else:
        _add_options(draft, seen, prober.folder)
    add_seed(draft, seen)
    return draft


def add_what_was_read(draft: Draft, seen: Seen) -> None:
    if seen.problem:
        draft.remarks.append(f"EDIT: the script did not come to its end: {seen.problem}.")
    draft.remarks += [f"EDIT: {doubt}" for doubt in seen.metrics.doubts]
    if seen.metrics.other_names:
        draft.remarks.append(f"It also logged {listing(dict.fromkeys(seen.metrics.other_names), MOST_LISTED)}.")
    for metric in draft.read:
        if origin := seen.metrics.origins.get(name_in_spec(metric)):
            say(f"Read {origin}")


def _set_option(draft: Draft, option: Option, text: str) -> None:
    """In place of any value that the command has for it, in any spelling."""
    for place, word in enumerate(draft.command):
        if word.partition("=")[0] in option.flags:
            del draft.command[place : place + (1 if "=" in word else 2)]
            break
    draft.command += [option.flag, text]


def _add_options(draft: Draft, seen: Seen, folder: Path) -> None:
    values = {key: option.value for key, option in seen.options.items() if option.value is not None}
    configured: dict[str, Any] = {}
    for key in [key for key in CONFIG_KEYS if key in values][:1]:
        name = str(values[key][0] if isinstance(values[key], list) and len(values[key]) == 1 else values[key])
        if configured := settings_in(folder / name):
            draft.config = name
            _set_option(draft, seen.options[key], "{config}")
    through_wandb = seen.wandb_config if any("wandb" in source for source in draft.read.values()) else {}
    _choose_space(draft, through_wandb | values | configured)
    for key in [key for key in draft.space if values.get(key, draft.baseline[key]) != draft.baseline[key]]:
        draft.remarks.append(f"EDIT: {key} is {values[key]} as an option, and {draft.baseline[key]} in the config.")
        draft.baseline[key] = "EDIT"
    for key, option in seen.options.items():
        is_given = any(word.partition("=")[0] in option.flags for word in draft.command)
        is_missing = option.is_required and not is_given and key not in SEED_KEYS
        if is_missing and key in OUTPUT_KEYS:
            _set_option(draft, option, OUTPUT)
        elif key in draft.space or is_missing:
            _set_option(draft, option, f"{{{key}}}")
            draft.params |= {} if key in draft.space else {key: "EDIT"}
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
