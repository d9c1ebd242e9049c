"""`params_from`: the method and the settings that a stored sweep chose."""

from typing import Any

from protosweep.analysis.sweep_runs import SweepRuns
from protosweep.errors import InputError, listing
from protosweep.spec import Spec
from protosweep.spec.nesting import with_values
from protosweep.spec.sections import OwnCode
from protosweep.store import Store, SweepRecord


def choice_of(store: Store, reference: str) -> dict[str, Any]:
    """As keys of a spec. `reference` is SWEEP, SWEEP/ARM or SWEEP/DATASET/ARM."""
    name = reference.partition("/")[0]
    results = SweepRuns(SweepRecord.existing(store, name))
    manifest = results.sweep.manifest
    searches = {"/".join(filter(None, [name, one.info.dataset, one.info.label])): one for one in results.searches}
    if reference not in searches:
        raise InputError(f"params_from: '{reference}' is no search. That sweep has {listing(searches) or 'none'}")
    search, choice, spec = searches[reference].info, searches[reference].choice, manifest.spec
    if search.repeat:
        raise InputError(f"params_from: '{reference}' was repeated, so it has several choices")
    if choice is None or (results.is_searching(search) and not searches[reference].tested):
        raise InputError(f"params_from: '{reference}' has not chosen yet: run it to its end")

    arm: dict[str, Any] = {}
    if spec.compare:
        arm = spec.compare.datasets.get(search.dataset, {}) | spec.compare.arms[search.label]
    elif spec.confirm and search.label:
        arm = spec.confirm.baseline or {}
    code_keys = {"method", *(OwnCode.model_fields if spec.command else ())}
    code = {key: value for key, value in (spec.as_written() | arm).items() if key in code_keys}
    if not spec.command:
        code = spec.own_code() | code
    if manifest.is_imported:
        code = {}  # a bundle never picks code to run
    elif "method" in arm:
        code = {"method": arm["method"]}
    own = {key: value for key, value in arm.items() if key not in {*code_keys, "space", "params"}}
    return code | {"params": with_values(with_values(spec.params, own | arm.get("params", {})), choice.values)}


def refuse_searched_seeds(spec: Spec, store: Store) -> None:
    if spec.params_from and spec.tested:
        searched = SweepRecord.existing(store, spec.params_from.partition("/")[0]).spec.search.seeds
        if shared := sorted(set(spec.tested.seed_list) & set(searched)):
            raise InputError(f"the seeds must be fresh, and '{spec.params_from}' chose its settings with {shared[0]}")
