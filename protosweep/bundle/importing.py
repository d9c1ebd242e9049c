"""Add a bundle's sweep and runs to a home, to be read there.

The runs get ids of their own. They come without weights, and from someone else's machine, so none may ever stand in
for a run that is asked for here.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from protosweep.bundle.examples import spreads_name
from protosweep.bundle.opening import opened
from protosweep.errors import InputError
from protosweep.search_spaces import studies
from protosweep.store import Configuration, Manifest, Record, Store, SweepRecord, upgrade
from protosweep.store.records import unsealed
from protosweep.store.spreads import read_spreads, spreads_file, write_spreads
from protosweep.system.files import digest, typed
from protosweep.trainables.core.registry import BUILT_IN_REPORTS


def import_bundle(path: Path, store: Store, name: str | None) -> SweepRecord:
    with opened(path, store) as bundle:
        fields, runs = upgrade.bundle(bundle.manifest, bundle.file)
        sweep = SweepRecord(store, name or bundle.manifest["name"])
        manifest = Manifest.from_json(fields["manifest"] | {"spec": fields["manifest"]["spec"] | {"name": sweep.name}})
        configurations = [typed(Configuration, one) for one in fields["configurations"]]
        if not all(re.fullmatch(r"[a-z]+(-[0-9a-f]+)+", one.key) for one in configurations):
            raise InputError(f"{path} is not a whole protosweep bundle: a configuration has a malformed key")
        if manifest.spec.published and manifest.spec.published not in studies():
            manifest.spec.published = None

        def own_id(run_id: str) -> str:
            return digest(["imported", bundle.manifest["files"]["runs.json"], run_id])

        # Where a search and a table share a run, the one with the test figures comes last.
        in_order = sorted(runs, key=lambda run: run["phase"] != "search")
        costs = manifest.spec.search.other_metrics
        records = {run["id"]: _record(run, own_id(run["id"]), costs) for run in in_order}
        with sweep.only_driver():
            if sweep.stored_manifest:
                raise InputError(
                    f"this home has a sweep named '{sweep.name}': give the imported one another, with --name"
                )
            for record in records.values():
                store.save(record)
            for one in configurations:
                for run_id in one.runs.values():
                    name = spreads_name(run_id)
                    if name in bundle.manifest["files"] and (spreads := read_spreads(bundle.file(name))):
                        write_spreads(spreads_file(store.run_folder(own_id(run_id)), one.examples), spreads)
                sweep.save(replace(one, runs={str(int(seed)): own_id(run_id) for seed, run_id in one.runs.items()}))
            # A report's part is code, so only protosweep's own are taken.
            reports = [report for report in manifest.reports if report in BUILT_IN_REPORTS]
            sweep.save_manifest(
                replace(manifest, folders=[], snapshots={}, banks=[], reports=reports, is_imported=True)
            )
    return sweep


def _record(run: dict[str, Any], run_id: str, costs: list[str]) -> Record:
    record = replace(typed(Record, run), id=run_id, origin=run["id"], key="", snapshot="")
    seen = unsealed(record.metrics, [*costs, *record.visible_metrics(test=False)])
    if run["phase"] != "search" and record.state == "done":
        record.test_metrics = {name: value for name, value in record.metrics.items() if name not in seen}
    record.metrics = seen
    return record
