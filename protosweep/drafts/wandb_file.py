"""A draft from a W&B sweep file. What has no counterpart is said in a comment."""

import math
import os
from pathlib import Path
from typing import Any

from protosweep.drafts.draft import Draft
from protosweep.drafts.scripts import printed_metrics
from protosweep.errors import InputError
from protosweep.spec.metric_names import split_of
from protosweep.spec.yaml_reader import MAX_BYTES, parse_yaml
from protosweep.system.files import read_user_text

SAMPLERS = {"bayes": "tpe", "random": "random", "grid": "grid"}
USUAL_COMMAND = ["${env}", "${interpreter}", "${program}", "${args}"]
CARRIED_OVER = {"program", "name", "method", "metric", "parameters", "command", "run_cap", "early_terminate"}


def draft_from_wandb(path: Path, folder: Path) -> Draft:
    content = parse_yaml(read_user_text(path, MAX_BYTES), path)
    if not isinstance(content, dict) or not isinstance(content.get("parameters"), dict):
        raise InputError(f"{path} is not a W&B sweep file: it has no 'parameters'")
    try:
        return _draft(content, path, folder)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a whole W&B sweep file ({type(error).__name__}: {error})") from None


def _draft(content: dict[str, Any], path: Path, folder: Path) -> Draft:
    program = path.parent / content.get("program", "train.py")
    draft = Draft(
        str(content.get("name", path.stem)), [], search={"sampler": SAMPLERS[content.get("method", "random")]}
    )
    _add_parameters(draft, content["parameters"])
    seeds = draft.space.pop("seed", None)
    draft.params.pop("seed", None)
    if isinstance(seeds, list):
        draft.search["seeds"] = seeds
    keys = [*draft.params, *draft.space, "seed"]
    macros = {
        "${env}": [],
        "${interpreter}": ["python"],
        "${program}": [os.path.relpath(program, folder)],
        "${args}": [f"--{key}={{{key}}}" for key in keys],
        "${args_no_hyphens}": [f"{key}={{{key}}}" for key in keys],
        "${args_no_boolean_flags}": [_flag_or_switch(key, draft) for key in keys],
    }
    for word in map(str, content.get("command", USUAL_COMMAND)):
        draft.command += macros.get(word, [word])
        if word.startswith("${") and word not in macros:
            draft.remarks.append(f"EDIT: {word} has no counterpart. Pass settings as flags, or in a 'config'.")
    if "seed" not in content["parameters"]:
        draft.remarks.append("EDIT: the command passes a seed. Check that the script takes one.")
    if program.is_file():
        draft.read = printed_metrics(read_user_text(program, 16 * MAX_BYTES))
    _add_search(draft, content)
    if others := sorted(content.keys() - CARRIED_OVER):
        draft.remarks.append(f"Not carried over: {', '.join(others)}.")
    return draft


def _flag_or_switch(key: str, draft: Draft) -> str:
    values = draft.space.get(key, [draft.params.get(key)])
    return f"{{{key}:--{key}}}" if all(isinstance(value, bool) for value in values) else f"--{key}={{{key}}}"


def _add_parameters(draft: Draft, parameters: dict[str, Any], prefix: str = "") -> None:
    for name, own in parameters.items():
        key, kind = prefix + name, own.get("distribution", "")
        if "parameters" in own:
            _add_parameters(draft, own["parameters"], f"{key}.")
        elif "value" in own:
            draft.params[key] = own["value"]
        elif "values" in own:
            draft.space[key] = own["values"]
            if "probabilities" in own:
                draft.remarks.append(f"The probabilities of {key} are not carried over.")
        else:
            draft.space[key] = _range(own, kind)
            if "normal" in kind or kind.startswith(("inv", "q_log")):
                draft.remarks.append(f"EDIT: {key} was {kind}, and the range under space is only near to that.")


def _range(own: dict[str, Any], kind: str) -> dict[str, Any]:
    if "normal" in kind:
        low, high = (own.get("mu", 0) + sds * own.get("sigma", 1) for sds in (-2, 2))
    else:
        low, high = own["min"], own["max"]
    if "log" in kind:
        if not kind.endswith("_values"):  # the bounds are exponents
            sign = -1 if kind.startswith("inv") else 1
            low, high = sorted(float(f"{math.exp(sign * end):.4g}") for end in (low, high))
        whole = kind.startswith("q_") and all(float(end).is_integer() for end in (low, high, own.get("q", 1)))
        return {"low": low, "high": high, "log": True} | ({"type": "int"} if whole else {})
    if kind.startswith("q_"):
        return {"low": low, "high": high, "step": own.get("q", 1)}
    whole = kind == "int_uniform" or (not kind and isinstance(low, int) and isinstance(high, int))
    return {"low": low, "high": high} | ({"type": "int"} if whole else {})


def _add_search(draft: Draft, content: dict[str, Any]) -> None:
    if "run_cap" in content:
        draft.search["trials"] = content["run_cap"]
    if "early_terminate" in content:
        draft.search["prune"] = True
    if "metric" not in content:
        return
    name = content["metric"]["name"]
    metric = next(
        (metric for metric, pattern in draft.read.items() if name in pattern and split_of(metric) == "val"), None
    )
    if metric is None:
        metric = name if split_of(name) == "val" else "val/score"
        draft.read[metric] = rf"{name}[=: ]+(\S+)"
        draft.remarks.append(f"EDIT: the script must print {name}, on validation data. wandb.log alone is not read.")
    draft.search |= {"metric": metric, "mode": "max" if content["metric"].get("goal") == "maximize" else "min"}
