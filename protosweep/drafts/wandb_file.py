"""A draft from a W&B sweep file, with W&B's own meaning. What has no counterpart is said in a comment."""

import json
import os
import re
from pathlib import Path
from typing import Any

from protosweep.drafts.draft import Draft
from protosweep.drafts.metrics import name_in_spec, pattern_for
from protosweep.drafts.probe import Prober, Seen
from protosweep.drafts.scripts import SEED_KEYS, add_seed, add_what_was_read
from protosweep.drafts.wandb_space import domain_of
from protosweep.errors import InputError
from protosweep.search_spaces.space import ends
from protosweep.spec.metric_names import split_of, words_of
from protosweep.spec.nesting import with_values
from protosweep.spec.spaces import read_domain
from protosweep.spec.yaml_reader import MAX_BYTES, parse_yaml
from protosweep.system.files import read_user_text, write_text

SAMPLERS = {"bayes": "tpe", "random": "random", "grid": "grid"}
USUAL_COMMAND = ["${env}", "${interpreter}", "${program}", "${args}"]
CARRIED_OVER = {"program", "name", "method", "metric", "parameters", "command", "run_cap", "early_terminate"}
# How each macro writes one setting. W&B spells values as Python does.
ARGUMENTS = {
    "${args}": ["--%(key)s=%(value)s"],
    "${args_no_equals}": ["--%(key)s", "%(value)s"],
    "${args_no_hyphens}": ["%(key)s=%(value)s"],
    "${args_no_boolean_flags}": ["--%(key)s=%(value)s"],
    "${args_append_hydra}": ["+%(key)s=%(value)s"],
    "${args_override_hydra}": ["++%(key)s=%(value)s"],
}


def draft_from_wandb(path: Path, out: Path, prober: Prober) -> Draft:
    content = parse_yaml(read_user_text(path, MAX_BYTES), path)
    if not isinstance(content, dict) or not isinstance(content.get("parameters"), dict):
        raise InputError(f"{path} is not a W&B sweep file: it has no 'parameters'")
    try:
        draft, name = _draft(content, path, out), str(content["metric"]["name"]) if "metric" in content else ""
        tried = with_values(draft.params, {key: ends(read_domain(key, own))[0] for key, own in draft.space.items()})
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a whole W&B sweep file ({type(error).__name__}: {error})") from None
    if name and split_of(name) in ("train", "test"):
        raise InputError(
            f"{path} selects on {name}, a figure of the {split_of(name)} split. A search may see only validation "
            "figures: name one under 'metric'"
        )
    if draft.config:
        _write_arguments_file(out.with_name(draft.config), tried)
    draft.read = {"val/score": {"wandb": "val/score"}}  # so that the brief run gets its settings as W&B's config
    seen = prober.run(draft, tried, name)
    if seen:
        _add_what_was_seen(draft, name, seen)
    else:
        _add_what_is_likely(draft, name, _program(content, path))
    return draft


def _draft(content: dict[str, Any], path: Path, out: Path) -> Draft:
    sampler = SAMPLERS[content.get("method", "random")]
    draft = Draft(str(content.get("name", path.stem)), [], search={"sampler": sampler})
    _add_parameters(draft, content["parameters"])
    _take_out_seeds(draft)
    program = os.path.relpath(_program(content, path), out.parent)
    _add_command(draft, list(map(str, content.get("command", USUAL_COMMAND))), list(content["parameters"]), program)
    if "{config}" in draft.command:
        draft.config = f"{out.stem}-arguments.json"
    if "run_cap" in content:
        draft.search["trials"] = content["run_cap"]
    if "early_terminate" in content:
        _add_early_stopping(draft, content["early_terminate"])
    if "metric" in content:
        draft.search["mode"] = "max" if content["metric"].get("goal") == "maximize" else "min"
    if others := sorted(content.keys() - CARRIED_OVER):
        draft.remarks.append(f"Not carried over: {', '.join(others)}.")
    return draft


def _add_early_stopping(draft: Draft, hyperband: dict[str, Any]) -> None:
    eta = hyperband.get("eta", 3)
    first = hyperband["min_iter"] / hyperband["max_iter"] if hyperband.keys() >= {"min_iter", "max_iter"} else None
    draft.search["prune"] = {"first": round(first or eta ** -hyperband.get("s", 2), 3), "keep": round(1 / eta, 3)}
    draft.remarks.append(
        "early_terminate became search.prune. That looks at a run only twice, first after the share `first` of it and "
        "not after min_iter steps, and it may take a stopped run up again."
    )


def _program(content: dict[str, Any], path: Path) -> Path:
    """W&B looks for it where its agent is started: here, or else in the sweep file's folder or one above."""
    places = [folder / content.get("program", "train.py") for folder in (Path.cwd(), *path.parents)]
    return next(filter(Path.is_file, places), places[0])


def _add_parameters(draft: Draft, parameters: dict[str, Any], prefix: str = "") -> None:
    for name, own in parameters.items():
        key = prefix + name
        if "parameters" in own:
            draft.params = with_values(draft.params, {key: {}})
            _add_parameters(draft, own["parameters"], f"{key}.")
        elif "value" in own:
            draft.params = with_values(draft.params, {key: own["value"]})
        else:
            draft.space[key], is_drawn_alike = domain_of(own)
            if not is_drawn_alike:
                draft.remarks.append(f"EDIT: {key} keeps its likely values, but not how often W&B would draw each.")


def _take_out_seeds(draft: Draft) -> None:
    """A seed is never tuned. The values that it had become the seeds of the search."""
    varied = [key for key in draft.space if "seed" in words_of(key)[-1:] or key in SEED_KEYS]
    fixed = [key for key in draft.params if key in SEED_KEYS]
    for key in varied + fixed:
        values = draft.space.pop(key) if key in varied else [draft.params.pop(key)]
        if isinstance(values, list) and all(type(value) is int and value >= 0 for value in values):
            draft.search.setdefault("seeds", values)
        draft.params = with_values(draft.params, {key: "{seed}"})


def _add_command(draft: Draft, words: list[str], keys: list[str], program: str) -> None:
    macros = {
        "${env}": ["env"] if any(re.match(r"\w+=", word) for word in words[1:2]) else [],
        "${interpreter}": ["python"],
        "${program}": [program],
        "${args_json}": ["{" + ", ".join(f"{json.dumps(key)}: {{{key}!j}}" for key in keys) + "}"],
        "${args_json_file}": ["{config}"],
    }
    for word in words:
        if word not in ARGUMENTS:
            draft.command += macros.get(word, [word])
            if "${" in word and word not in macros:
                draft.remarks.append(f"EDIT: {word} has no counterpart. Write its value in the command.")
        for key in keys if word in ARGUMENTS else ():
            values = draft.space.get(key, [draft.params.get(key)])
            if word == "${args_no_boolean_flags}" and all(isinstance(value, bool) for value in values):
                draft.command.append(f"{{{key}:--{key}}}")
            else:
                value = "{seed}" if key == "seed" else f"{{{key}!s}}"
                draft.command += [form % {"key": key, "value": value} for form in ARGUMENTS[word]]


def _write_arguments_file(path: Path, values: dict[str, Any]) -> None:
    if path.exists():
        raise InputError(f"{path} exists: name another spec with --out")
    write_text(path, json.dumps(values, indent=1))


def _add_the_searched_metric(draft: Draft, name: str, source: dict[str, Any], keep: str = "last") -> None:
    """W&B goes by a metric's last value, unless the script has defined another summary."""
    metric = name if split_of(name) else f"val/{name}"
    draft.read = {metric: source | {"keep": keep}} | draft.read
    draft.search["metric"] = metric
    if not split_of(name):
        draft.remarks.append(f"EDIT: {name} is taken for a validation figure. If it is of the test data, name another.")


def _add_what_was_seen(draft: Draft, name: str, seen: Seen) -> None:
    same = [own for own in seen.metrics.sources if name and name_in_spec(own) == name_in_spec(name)]
    draft.read = {metric: entry for metric, entry in seen.metrics.read().items() if metric != name_in_spec(name)}
    if same:
        keep = {"min": "min", "max": "max", "best": "best"}.get(seen.wandb_summaries.get(name, ""), "last")
        _add_the_searched_metric(draft, name, seen.metrics.sources[same[0]], keep)
        if keep == "last" and seen.loads_its_best:
            draft.remarks.append(f"EDIT: W&B ranks by the last {name}, but the script tests its best epoch.")
    elif name:
        draft.remarks.append(f"EDIT: the brief run did not give {name} for certain. Say where it is, under `read`.")
    add_what_was_read(draft, seen)
    add_seed(draft, seen)
    defaults = seen.wandb_config | {key: option.default for key, option in seen.options.items()}
    if draft.space and all(defaults.get(key.replace("-", "_")) is not None for key in draft.space):
        draft.baseline = {key: defaults[key.replace("-", "_")] for key in draft.space}


def _add_what_is_likely(draft: Draft, name: str, program: Path) -> None:
    """Without a run. If either choice is wrong, the first run fails and says so."""
    text = read_user_text(program, 16 * MAX_BYTES) if program.is_file() else ""
    draft.read = {}
    draft.remarks.append("EDIT: the script was not run. With --yes it is, and its test figures are found too.")
    if name:
        uses_wandb = re.search(r"(import|from) wandb|WandbLogger", text)
        _add_the_searched_metric(draft, name, {"wandb": name} if uses_wandb else {"pattern": pattern_for(name)})
    if "{seed}" not in repr([draft.command, draft.params]):
        if re.search(r"""["']--seed["']""", text):
            draft.command.append("--seed={seed}")
        else:
            add_seed(draft, Seen())
