"""Write a bundle: the spec, the text, the split, the records and the report, with no absolute path."""

import csv
import io
import json
import os
import re
import zipfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import yaml

from protosweep.bundle import DATA_KEYS, FORMAT
from protosweep.data.readers import read_dataset
from protosweep.environment import versions
from protosweep.files import digest, file_digest, replacing
from protosweep.language.bank import TextBank
from protosweep.ledger import Ledger, Run
from protosweep.reports.write import write_report

TEXT_KEYS = ("descriptions", "concepts")
ABSOLUTE_PATH = re.compile(r"""(?<![\w/.<+)\]*-])(?:/[\w.@+~-]+)+/(?=[\w.@+~-])""")


class _Scrubber:
    """Cuts every absolute path down to its last part."""

    def __init__(self, values: list[Any]) -> None:
        known = {
            match for value in values if isinstance(value, str) for match in re.findall(r"(?:^|:)(/[^/].*)", value)
        }
        self.folders = sorted({f"{Path(path).parent}/" for path in known} - {"//"}, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for folder in self.folders:  # these may hold spaces, which the pattern cannot know
            for spelling in (folder, json.dumps(folder)[1:-1]):
                text = re.sub(rf"(?<![\w/.+-]){re.escape(spelling)}(?:[\w.@+~-]+/)*", "", text)
        return ABSOLUTE_PATH.sub("", text)


def export(ledger: Ledger, target: Path) -> Path:
    results, store = write_report(ledger), ledger.store
    runs = [run for run in results.all_runs if run.record]
    scrub = _Scrubber([*(value for run in runs for value in run.entry.params.values()), str(store.home / "runs")])
    built_in = [run.entry.params for run in runs if run.record and "backbone" in run.record.inputs]
    text_files = {params[key] for params in built_in for key in TEXT_KEYS if params.get(key)}
    text_names = {path: f"texts/{file_digest(Path(path))[:16]}.json" for path in text_files}
    roots = {Path(params[key]) for params in built_in for key in DATA_KEYS if params.get(key)}
    spec = {key: value for key, value in ledger.spec.items() if key != "describe"}
    report = ledger.folder / "report"
    files = {
        "spec.yaml": yaml.safe_dump(json.loads(scrub(json.dumps(spec))), sort_keys=False, allow_unicode=True),
        "runs.json": scrub(json.dumps([_listed(run, text_names) for run in runs], indent=1)),
        **{name: _bank_json(Path(path), scrub) for path, name in text_names.items()},
        **{f"banks/{name}": _bank_json(store.home / "banks" / name, scrub) for name in ledger.head["banks"]},
        **{f"splits/{root.name}.csv": _split_csv(root) for root in roots},
        **{f"report/{path.relative_to(report)}": scrub(path.read_text("utf-8")) for path in report.rglob("[!.]*.*")},
    }
    manifest = {
        "format": FORMAT,
        "name": ledger.name,
        "metrics": [*results.metrics, results.metric],
        "versions": versions(),
        "files": {name: digest(text) for name, text in files.items()},
    }
    with replacing(target) as temporary, zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in sorted((files | {"manifest.json": json.dumps(manifest, indent=1)}).items()):
            archive.writestr(name, text)
    return target


def _listed(run: Run, text_names: dict[str, str]) -> dict[str, Any]:
    """The record as this sweep sees it, so that a search run's test metrics stay sealed."""
    assert run.record is not None
    entry = run.entry
    return asdict(run.record) | {
        "params": entry.params,
        "metrics": run.metrics,
        "test_metrics": None,
        "state": run.state,
        "error": run.error and run.error.strip().splitlines()[-1],
        "phase": entry.phase,
        "arm": entry.key,
        "label": entry.label,
        "texts": {key: text_names[path] for key in TEXT_KEYS if (path := str(entry.params.get(key))) in text_names},
    }


def _bank_json(path: Path, scrub: _Scrubber) -> str:
    """The text itself stays as it is, because run ids hash it."""
    bank = TextBank.read(path)
    return json.dumps(replace(bank, source=json.loads(scrub(json.dumps(bank.source)))).content(), indent=1)


def _split_csv(root: Path) -> str:
    dataset = read_dataset(root)
    images = [example.image for example in dataset.examples]
    if any(image.startswith(("/", "../")) for image in images):  # a split that was written away from its images
        places = [os.path.abspath(dataset.image_root / image) for image in images]
        shared = os.path.dirname(os.path.commonpath(places))
        images = [os.path.relpath(place, shared) for place in places]
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(["image", *(["attr", "obj"] if dataset.kind == "compositional" else ["label"]), "set"])
    writer.writerows([image, *one.label, one.split] for image, one in zip(images, dataset.examples, strict=True))
    return out.getvalue()
