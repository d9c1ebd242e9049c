"""Every use of what Ray does not make public. The bound on Ray's version in `pyproject.toml` is for these."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial


def override_constants(**switches: bool) -> None:
    """Ray reads these switches at import, which the caller may have done before they were set."""
    from ray._private import ray_constants

    for name, value in switches.items():
        if not hasattr(ray_constants, name):
            raise AttributeError(f"this version of Ray has no switch {name}")
        setattr(ray_constants, name, value)


def autoscaled_groups() -> list[dict[str, float]]:
    """The resources of each kind of node that the running autoscaler has declared."""
    from ray._private.state import state

    config = state.get_cluster_config()
    return [dict(group.resources) for group in config.node_group_configs if group.max_count] if config else []


@contextmanager
def _replaced(owner: object, name: str, stand_in: Callable[..., object]) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, stand_in)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _do_nothing(*arguments: object, **options: object) -> None:
    pass


@contextmanager
def daemons_apart() -> Iterator[None]:
    """Ray's processes leave our process group, so a signal to the group does not end them before the runs stop."""
    from ray._private import services

    with _replaced(services, "ConsolePopen", partial(services.ConsolePopen, start_new_session=True)):
        yield


@contextmanager
def without_head_services() -> Iterator[None]:
    """A head starts no dashboard process, autoscaler or log relay in here. They take seconds, and we use none.

    Even with the dashboard off, its process would run, and probe the addresses of cloud metadata.
    """
    from ray._private.node import Node

    with ExitStack() as exits:
        for service in ("start_api_server", "start_monitor", "start_log_monitor"):
            exits.enter_context(_replaced(Node, service, _do_nothing))
        yield


@contextmanager
def without_usage_tags() -> Iterator[None]:
    """To name its callbacks in a report that is never sent, Tune would import MLflow."""
    from ray.air._internal import usage

    with _replaced(usage, "tag_callbacks", _do_nothing):
        yield
