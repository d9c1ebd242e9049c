"""What a plan asks of one search."""

from contextlib import suppress
from typing import Any

from protosweep.errors import InputError
from protosweep.search.trials import Task, Values, signed_limits
from protosweep.search_spaces.space import Domain, Range, Space, choices, holds, only_active
from protosweep.spec.nesting import ABSENT, value_at
from protosweep.sweeps.arms import Arm
from protosweep.sweeps.plan import Plan, Tuned


def task_of(plan: Plan, tuned: Tuned) -> Task:
    spec = tuned.plan.spec
    starts = _known_settings(plan, tuned) if spec.search.sampler == "auto" else []
    return Task(spec.space, tuned.options, spec.trials, starts, signed_limits(spec.tested, plan.other_objectives))


def _known_settings(plan: Plan, tuned: Tuned) -> list[Values]:
    """The user's defaults and the baseline's settings, where they lie in the space."""
    own = tuned.plan
    found = [own.spec.params]
    with suppress(InputError):  # the method has no default for some setting
        found = [own.arm({}, "defaults").settings.active()]
    baseline = _baseline(plan, tuned.dataset)
    if baseline and baseline.method.name == own.main.method.name and not plan.is_tuned(baseline):
        found.append(baseline.settings.active())
    return [start for params in found if (start := _in_space(own.spec.space, params))]


def _baseline(plan: Plan, dataset: str) -> Arm | None:
    compare = plan.spec.compare
    if compare is None:
        return plan.baseline
    return next(arm for arm in plan.arms if (arm.dataset, arm.label) == (dataset, compare.baseline_arm))


def _in_space(space: Space, params: dict[str, Any]) -> Values:
    """Nothing, if any lies outside. A setting that `params` lack is left to the sampler."""
    given = {key: _as_listed(space[key], value) for key in space if (value := value_at(params, key)) is not ABSENT}
    values = only_active(space, given)
    return values if all(holds(space[key], value) for key, value in values.items()) else {}


def _as_listed(domain: Domain, value: Any) -> Any:
    """A default of 1.0 is the 1 of a list."""
    if type(value) not in (int, float):
        return value
    if isinstance(domain, Range):
        return round(value) if domain.whole and value == round(value) else value
    return next((one for one in choices(domain) if type(one) in (int, float) and one == value), value)
