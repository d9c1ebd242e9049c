"""One brief, sealed run of a script, which shows what it takes and what it gives."""

import shlex
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from protosweep.drafts.draft import Draft
from protosweep.drafts.metrics import Metrics, metrics_of
from protosweep.errors import InputError
from protosweep.runs import runner
from protosweep.runs.readers.result_files import json_documents
from protosweep.runs.readers.run_files import RunFiles
from protosweep.spec import Spec
from protosweep.spec.nesting import leaves
from protosweep.spec.yaml_reader import MAX_BYTES, parse_yaml
from protosweep.store import Store
from protosweep.sweeps.plan import Plan
from protosweep.system.files import read_user_text
from protosweep.system.progress import duration


@dataclass(frozen=True)
class Option:
    """`flags` are all its spellings, and `value` is what it had in the run."""

    flags: list[str]
    value: Any
    default: Any
    is_required: bool

    @property
    def flag(self) -> str:
        return max(self.flags, key=len)


@dataclass
class Seen:
    """What the run showed. `options` are by key. `problem` says why it did not come to its end."""

    options: dict[str, Option] = field(default_factory=dict)
    hydra: dict[str, Any] = field(default_factory=dict)
    wandb_config: dict[str, Any] = field(default_factory=dict)
    wandb_summaries: dict[str, str] = field(default_factory=dict)
    metrics: Metrics = field(default_factory=Metrics)
    loads_its_best: bool = False
    problem: str = ""


def settings_in(config: Path) -> dict[str, Any]:
    with suppress(InputError):
        content = parse_yaml(read_user_text(config, MAX_BYTES), config)
        return leaves(content) if isinstance(content, dict) else {}
    return {}


@dataclass(frozen=True)
class Prober:
    """`folder` is where the spec will be."""

    folder: Path
    may_run: Callable[[str], bool]
    seconds: float

    def run(self, draft: Draft, params: dict[str, Any], asked: str = "") -> Seen | None:
        """None without consent. It runs in a home of its own, so that nothing is kept. `asked` names a metric."""
        if not self.may_run(shlex.join(draft.command)):
            return None
        content = {"name": "init", "command": draft.command, "config": draft.config, "read": draft.read}
        spec = Spec.model_validate(content | {"params": params, "timeout": self.seconds})
        spec.folders[:] = dict.fromkeys([self.folder, Path.cwd()])
        with tempfile.TemporaryDirectory(prefix="protosweep-init-") as home, redirect_stdout(sys.stderr):
            plan = Plan(spec, Store(home))
            record = runner.run(replace(plan.job(plan.main, 0, test=True), is_a_probe=True), plan.workspace)
            seen = _seen_in(RunFiles(record, plan.store.run_folder(record.id), plan.store), asked)
        why = (record.error or "").rpartition("\n")[2]
        if "stopped at its timeout" in why:
            seen.problem = f"it was stopped after {duration(self.seconds)}, so what it gives at its end is not here"
        elif why.startswith(("the run writes to", "the run opens")):
            seen.problem = why
        elif why.startswith(("the script exited", "the script was killed")):
            seen.problem = why
            if not seen.metrics.sources and not any(option.is_required for option in seen.options.values()):
                raise InputError(f"{why}. Activate the environment that it runs in, and put its arguments after --")
        return seen


def _seen_in(files: RunFiles, asked: str) -> Seen:
    seen, folder = Seen(metrics=metrics_of(files, asked)), files.folder
    for row in json_documents(folder.settings_seen.read_text() if folder.settings_seen.exists() else ""):
        seen.wandb_config |= leaves(row.get("wandb_config", {}))
        seen.wandb_summaries |= row.get("wandb_summary", {})
        if "loaded" in row:  # a script that loads its own best checkpoint tests that one
            seen.loads_its_best |= any(folder.written(f"{start}**/{row['loaded']}") for start in ("", "{out}/"))
        if "flags" in row:
            option = Option(row["flags"], row["value"], row["default"], row["required"])
            key = option.flag.lstrip("-").replace("-", "_")
            if option.value is not None or key not in seen.options:
                seen.options[key] = option
    for config in folder.written("**/.hydra/config.yaml")[:1]:
        seen.hydra = settings_in(config)
    return seen
