"""A space as people write it, with nested keys and conditions in any order, made into one that can be searched."""

import graphlib
from typing import Any

from pydantic import ValidationError

from protosweep.errors import unknown
from protosweep.search_spaces.space import Choices, Domain, Range, allows, condition, holds, is_active
from protosweep.spec.messages import explain
from protosweep.spec.nesting import ABSENT, leaves, value_at
from protosweep.system.files import digest

DOMAIN_KEYS = Range.model_fields.keys() | Choices.model_fields.keys()


def is_group(content: Any) -> bool:
    """Whether this mapping holds settings, and is not itself a range or choices."""
    if not isinstance(content, dict) or not content or "values" in content:
        return False
    return all(isinstance(value, list | dict) for value in content.values())


def flattened(space: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, content in space.items():
        found |= flattened(content, f"{prefix}{key}.") if is_group(content) else {f"{prefix}{key}": content}
    return found


def read_domain(key: str, content: Any) -> Domain:
    if isinstance(content, list) and content:
        return _distinct(content)
    if not isinstance(content, dict):
        raise ValueError(f"{key} must be a list of choices or a range with low and high; a fixed value goes in params")
    kind: type[Choices | Range] = Choices if "values" in content else Range
    try:
        domain = kind.model_validate(content)
    except ValidationError as error:
        raise ValueError(explain(error, kind, key)) from None
    if domain.when:
        domain.when = leaves(domain.when)
    if isinstance(domain, Choices):
        domain.values = _distinct(domain.values)
    return domain


def _distinct(choices: list[Any]) -> list[Any]:
    return list({digest(choice): choice for choice in choices}.values())


def with_settled_conditions(space: dict[str, Domain], params: dict[str, Any]) -> dict[str, Domain]:
    """Conditions on fixed settings are decided now, and each setting is put after those that it depends on."""
    try:
        order = list(graphlib.TopologicalSorter({key: condition(one) for key, one in space.items()}).static_order())
    except graphlib.CycleError as error:
        raise ValueError(f"the conditions of {' and '.join(error.args[1][1:])} depend on each other") from None
    absent = {key for key in order if key in space and not _can_exist(key, space, params)}
    for key in order:
        if key in space and absent & condition(space[key]).keys():
            absent.add(key)
    settled: dict[str, Domain] = {}

    def place(key: str) -> None:
        domain = space[key]
        searched = {other: wanted for other, wanted in condition(domain).items() if other in space}
        for other in searched:
            place(other)
        if not isinstance(domain, list) and domain.when:
            domain = domain.model_copy(update={"when": searched})
        settled.setdefault(key, domain)

    for key in space:
        if key not in absent:
            place(key)
    return settled


def _can_exist(key: str, space: dict[str, Domain], params: dict[str, Any]) -> bool:
    for other, wanted in condition(space[key]).items():
        if isinstance(space.get(other), Range):
            raise ValueError(f"the condition of {key} names {other}, which must be a list of choices")
        if other not in space:
            fixed = value_at(params, other)
            if fixed is ABSENT:
                raise ValueError(f"the condition of {key} has an {unknown('setting', other, [*space, *params])}")
            if not allows(wanted, fixed):
                return False
    return True


def checked_start(start: dict[str, Any], space: dict[str, Domain]) -> dict[str, Any]:
    """A configuration to try first, under the space's own keys."""
    values = {key: value for key in space if (value := value_at(start, key)) is not ABSENT}
    if others := sorted(leaves(start).keys() - leaves(values).keys()):
        raise ValueError(f"search.start has an {unknown('searched setting', others[0], space or ['(none)'])}")
    for key, value in values.items():
        domain = space[key]
        if not holds(domain, value):
            raise ValueError(f"search.start has {key}={value}, which is outside the space")
        if not is_active(domain, values):
            raise ValueError(f"search.start has {key} without what its condition asks: {condition(domain)}")
    return values
