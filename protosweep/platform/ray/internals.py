"""Every use of what Ray does not make public. The bound on Ray's version in `pyproject.toml` is for these."""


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
