"""What may not change under a sweep's name. Seeds, trials, arms and resources may."""

from typing import Any

from protosweep.errors import InputError
from protosweep.search_spaces.space import Range
from protosweep.store.manifest import Manifest, Objective
from protosweep.sweeps.plan import Plan
from protosweep.system.files import digest
from protosweep.trainables.core.settings import RECIPE


def kept_objective(plan: Plan, stored: Manifest | None) -> Objective:
    """A stored search keeps its direction, unless the spec states one."""
    if stored and plan.spec.search.mode is None and stored.objective.metric == plan.objective.metric:
        return plan.objective if plan.spec.compare or stored.spec.compare else stored.objective
    return plan.objective


def identity(plan: Plan, objective: Objective) -> dict[str, Any]:
    """Flat keys, which are also the words of the message when one changes."""
    spec = plan.spec
    found: dict[str, Any] = {"kind": "compare" if spec.compare else "search"}
    if not spec.compare:
        found |= {
            "search.metric": objective.metric,
            "search.mode": objective.mode,
            "search.sampler": spec.search.sampler,
        }
        for key, domain in spec.space.items():
            found[f"space.{key}"] = domain.model_dump(exclude_defaults=True) if isinstance(domain, Range) else domain
    for arm in plan.arms or [plan.main]:
        settings = arm.settings.as_in_format_1() or arm.settings
        content = {key: check() for key, check in arm.inputs.sources().items()}
        recipe = {key: value for key, value in settings.active().items() if RECIPE in settings.notes_on(key)}
        fixed = {key: value for key, value in (settings.deciding(content) | recipe).items() if key not in spec.space}
        own = {"method": arm.method.name, "the method's source": arm.method.version}
        own |= {f"params.{key}": value for key, value in fixed.items()}
        own |= {f"the content of {key}": value for key, value in content.items() if key not in spec.space}
        prefix = f"[{f'{arm.dataset} {arm.label}'.strip()}] " if spec.compare else ""
        found |= {prefix + key: value for key, value in own.items()}
    return found


def changes(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """What differs between two identities. An arm that only one of them has is no change."""

    def arm_of(key: str) -> str:
        return key.rpartition("] ")[0]

    shared = set(map(arm_of, before)) & set(map(arm_of, now))
    found = []
    for key in before | now:
        if arm_of(key) in shared and digest(before.get(key)) != digest(now.get(key)):
            hashed = key.rpartition("] ")[2].startswith("the ")
            found.append(
                f"{key} changed" if hashed else f"{key} was {before.get(key, 'unset')}, now {now.get(key, 'unset')}"
            )
    return found


def refusal(name: str, changed: list[str]) -> InputError:
    listed = "".join(f"\n  {change}" for change in changed[:12])
    return InputError(
        f"the sweep '{name}' was started with other settings:{listed}\n"
        "Give it a new name (name=...), or add --restart. Finished runs stay in the store, and are reused "
        "where they fit."
    )
