"""Train one of a bundle's runs again, and say how it compares. Nothing in a bundle is trusted."""

import csv
import io
import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from protosweep.backbones.source import locate
from protosweep.bundle.code import lay_out, link_data
from protosweep.bundle.opening import MAX_BYTES, Bundle, opened
from protosweep.data.readers import read_dataset
from protosweep.errors import InputError, WorkError, unknown
from protosweep.runs import runner
from protosweep.runs.command_line import split_command
from protosweep.runs.python.imports import module_of, source_root
from protosweep.runs.sandbox.reads import LIST, WORKING, changes_in
from protosweep.runs.script.script import entry_points
from protosweep.spec import Spec
from protosweep.spec.default_spaces import Kept
from protosweep.spec.models import DATA_KEY
from protosweep.spec.sections import OwnCode
from protosweep.statistics.repeats import agreement
from protosweep.store import Store, upgrade
from protosweep.store.records import unsealed
from protosweep.sweeps.arms import Arm
from protosweep.sweeps.plan import Plan
from protosweep.sweeps.upgrade import earlier_version
from protosweep.system.files import read_user_text, write_text
from protosweep.system.secrets import texts_in
from protosweep.trainables.core.places import DATA_KEYS, Places
from protosweep.trainables.core.registry import built_in_names
from protosweep.trainables.vision.settings import VisionSettings

COMMANDS = ("command", "test_command")


@dataclass
class Verification:
    """`verdict` is 'identical', 'within seed noise' or 'different'. `metrics` maps a name to (bundled, now)."""

    run: str
    verdict: str
    metrics: dict[str, tuple[float, float | None]]
    changed: list[str] = field(default_factory=list)


def verify(
    bundle: Path, store: Store, run_id: str | None, overrides: dict[str, str], allowed: dict[str, str]
) -> Verification:
    """Train one run again in a scratch home, which shares only this home's caches.

    `allowed` is the `method` or the `command` that the caller has chosen to run.
    """
    with opened(bundle, store) as unpacked:
        return _verify(unpacked, store, run_id, overrides, allowed)


def _verify(
    bundle: Bundle, store: Store, run_id: str | None, overrides: dict[str, str], allowed: dict[str, str]
) -> Verification:
    scratch, folder, manifest = bundle.scratch, bundle.folder, bundle.manifest
    runs = [run for run in bundle.json("runs.json") if run["state"] == "done"]
    matches = [run for run in runs if run["id"].startswith(run_id or "")]
    if not matches:
        raise InputError(unknown("finished run", run_id, [run["id"] for run in runs] or ["(the bundle has none)"]))
    old = next((run for run in matches if run["phase"] != "search"), matches[0])
    own_code = old.get("own_code", {})
    if not allowed or (own_code.keys() & COMMANDS) - allowed.keys():
        _refuse_without_consent(old)

    home = Store(scratch / "home")
    for shared in ("cache", "data"):
        (store.home / shared).mkdir(exist_ok=True)
        (home.home / shared).symlink_to(store.home / shared)
    params = old["params"] | {key: str(bundle.file(name)) for key, name in old["texts"].items()}
    # A method with no such setting gets its data under the name that it had.
    params |= {key: place for key, place in overrides.items() if key != DATA_KEY or key in params}
    resources = {"cpu": old["environment"].get("threads", 1)}
    # Not through `load_spec`, which would refuse the key of a secret that the bundle has hidden.
    code = {key: value for key, value in own_code.items() if key in OwnCode.model_fields}
    code |= allowed or {"method": old["method"]}
    one_arm: dict[str, Any] = {"arms": {"verify": {}}}  # nothing is searched, so no metric has to be chosen
    spec = Spec.model_validate({**code, "name": "verify", "params": params, "resources": resources, "compare": one_arm})
    spec.kept = Kept(upgrade.EARLIER_SETTINGS)  # a run's params lack only those that were added since
    spec.never_active.extend(old.get("unset", []))
    data = overrides.get(DATA_KEY) if DATA_KEY not in params else None
    if carried := _carried_code(bundle, old, spec):
        spec.folders[:] = lay_out(old, carried, scratch / "project")
        named = [*spec.depends, *(text.rpartition("=")[2] for _, text in texts_in([params, _arguments(spec)]))]
        link_data(old, named, spec.folders[0], scratch / "project", Path(data) if data else None)
    elif data:
        raise InputError("this run has no setting 'data', and its code is in this folder: leave out --data")
    if (
        DATA_KEY in old["inputs"]
        and allowed
        and not os.path.exists(Places(spec.folders, home.home).existing(params[DATA_KEY]))
    ):
        raise InputError(f"a bundle holds no data: say where '{params[DATA_KEY]}' is with --data")
    plan = Plan(spec, home)
    arm = plan.main
    if isinstance(arm.settings, VisionSettings):
        locate(arm.settings.backbone).fingerprint(home, preferred=old["inputs"].get("backbone"))
    for key in DATA_KEYS if "backbone" in old["inputs"] else ():
        if root := getattr(arm.settings, key, None):
            split = folder / "splits" / f"{Path(old['params'][key]).name}.csv"
            params[key] = _with_bundled_split(Path(root), split, scratch / key, key, params.get("class_level"))
            arm = plan.arm(params, "verify")
    _install_bank(arm, old, folder / "banks", plan)
    runner.warm(arm.inputs, old["seed"], old["phase"] != "search")
    new = runner.run(plan.job(arm, old["seed"], test=old["phase"] != "search"), plan.workspace)
    if new.error:
        raise WorkError(f"the rerun failed:\n{new.error}")

    now = new.visible_metrics(test=old["phase"] != "search")
    if old["phase"] == "search":
        old["metrics"] = unsealed(old["metrics"], now)
    other_inputs = [
        f"the content of {key}" for key in old["inputs"] | new.inputs if old["inputs"].get(key) != new.inputs.get(key)
    ]
    other_inputs += _changed_code(old, arm, plan)
    changed = other_inputs + [
        f"{key}: {old['environment'].get(key)} then, {new.environment.get(key)} now"
        for key in old["environment"] | new.environment
        if old["environment"].get(key) != new.environment.get(key)
    ]
    compared = [name for name in dict.fromkeys(manifest["metrics"]) if name in old["metrics"]]
    seeds = [run["metrics"] for run in runs if run["arm"] == old["arm"]]
    verdict = "different" if other_inputs else agreement(old["metrics"], now, seeds, compared)
    if verdict == "different":
        # An input with a fingerprint is compared by its content, so its path does not matter.
        cut = [place for place in manifest.get("scrubbed", []) if place.partition(".")[0] not in new.inputs]
        changed += [f"the setting {place}: the bundle holds no real path or secret" for place in cut]
        changed = changed or ["nothing that is recorded: the method may draw numbers that its seed does not fix"]
    return Verification(old["id"], verdict, {name: (old["metrics"][name], now.get(name)) for name in compared}, changed)


def _refuse_without_consent(run: dict[str, Any]) -> None:
    if commands := {key: run["own_code"][key] for key in COMMANDS if key in run.get("own_code", {})}:
        texts = {key: own if isinstance(own, str) else shlex.join(own) for key, own in commands.items()}
        what, option = "a script", " ".join(f"--{key.replace('_', '-')} {shlex.quote(texts[key])}" for key in texts)
    elif run["method"] not in built_in_names():
        what, option = run["method"], f"--method {shlex.quote(run['method'])}"
    else:
        return
    whose = "That runs the code in this folder if it is here, and else the bundle's own, from its code/ folder"
    raise InputError(
        f"this run's method is {what}. A bundle never picks code to run: if you trust it, add {option}. "
        + (whose if run.get("reads") else "Its code must be in this folder")
    )


def _arguments(spec: Spec) -> list[str]:
    return [word for command in (spec.command, spec.test_command) if command for word in split_command(command)]


def _carried_code(bundle: Bundle, run: dict[str, Any], spec: Spec) -> dict[str, Path]:
    """By its name in the project. It is used only if the user has named code that is nowhere but in the bundle."""
    names = bundle.manifest.get("code", {})
    carried = {
        name: bundle.file(names[content]) for name, content in (run.get("reads") or {}).items() if content in names
    }
    if spec.command:
        is_here = bool(entry_points(_arguments(spec), Path.cwd()))
        is_carried = bool(entry_points(_arguments(spec), Path.cwd(), lambda path: os.path.relpath(path) in carried))
        return carried if is_carried and not is_here else {}
    if ":" in spec.method:
        try:
            source_root(module_of(spec.method), spec.folders)
        except InputError:
            return carried
    return {}


def _changed_code(old: dict[str, Any], arm: Arm, plan: Plan) -> list[str]:
    method = arm.method
    if method.snapshot is None or old.get("reads") is None:
        version = method.version if method.is_built_in else earlier_version(method, plan)
        return [] if old["version"] == version else ["the method's source"]
    # A bundle holds only the files that were read, so a folder's list of names says nothing here.
    reads = {name: content for name, content in old["reads"].items() if not name.startswith((LIST, WORKING))}
    changed = [f"the content of {name}" for name in changes_in(reads, method.snapshot)]
    return changed + ([] if old["version"] == method.version else ["the command, or what the method depends on"])


def _install_bank(arm: Arm, old: dict[str, Any], banks: Path, plan: Plan) -> None:
    """The run's bank is known by its text, since a bank's name depends on where the LLM was."""
    job = arm.inputs.text_job(old["seed"])
    if job is None:
        return
    for bank in sorted(banks.glob("*.json")):
        write_text(job.path(plan.store), bank.read_text(encoding="utf-8"))
        if arm.inputs.fingerprints(old["seed"]).get("text") == old["inputs"].get("text"):
            return
    raise InputError("the bundle has no text that fits this run: are the labels of this data the same?")


def _with_bundled_split(root: Path, split: Path, folder: Path, key: str, level: int | None) -> str:
    """A folder of photos that has no split of its own gets the bundle's."""
    if not root.exists():
        raise InputError(f"a bundle holds no images: say where '{root.name}' is with --{key.replace('_', '-')}")
    dataset = read_dataset(root, level)
    if not (dataset.by_split[""] or dataset.came_unsplit):
        return str(root)
    header, *rows = csv.reader(io.StringIO(read_user_text(split, MAX_BYTES)))
    if all(row[-1] != "train" for row in rows):  # the run, too, had the folder without a split
        return str(root)
    known = {example.image: dataset.own_path(example).absolute() for example in dataset.examples}

    def located(image: str) -> str:
        parts = image.split("/")
        return str(
            next(
                (known[tail] for start in range(len(parts)) if (tail := "/".join(parts[start:])) in known), root / image
            )
        )

    out = io.StringIO()
    csv.writer(out).writerows([header, *([located(image), *rest] for image, *rest in rows)])
    write_text(folder / "labels.csv", out.getvalue())
    return str(folder)
