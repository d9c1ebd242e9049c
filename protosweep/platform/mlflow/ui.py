"""MLflow's UI on this home's mirror."""

import socket

from protosweep.errors import InputError
from protosweep.platform.mlflow.client import Tracker
from protosweep.platform.mlflow.home_database import prepare_database
from protosweep.platform.mlflow.places import SERVED, is_in_the_home, tracking_uri, without_secrets
from protosweep.platform.mlflow.view import SEEDS_VIEW, VIEW, runs_page
from protosweep.store import Store, SweepRecord


def free_port(wanted: int) -> int:
    """That one, unless it is taken."""
    try:
        server = socket.create_server(("127.0.0.1", wanted))
    except OSError:
        server = socket.create_server(("127.0.0.1", 0))
    with server:
        return server.getsockname()[1]


def ui_arguments(store: Store, port: int) -> list[str]:
    """Python's arguments for the server."""
    uri = tracking_uri(store)
    if uri.startswith(SERVED):
        raise InputError(f"MLFLOW_TRACKING_URI names a server, which has its own UI: {without_secrets(uri)}")
    if is_in_the_home():
        prepare_database(store)
    artifacts = (store.home / "mlartifacts").as_uri()
    places = ["--backend-store-uri", uri, "--default-artifact-root", artifacts, "--no-serve-artifacts"]
    return ["-m", "mlflow", "server", *places, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]


def runs_links(sweep: SweepRecord, port: int) -> dict[str, str]:
    """The addresses of a sweep's two tables, by what `ui` calls them."""
    experiment = Tracker(sweep.store, sweep.name).experiment
    views = {sweep.name: VIEW, f"{sweep.name}, by seed": SEEDS_VIEW}
    return {title: f"http://127.0.0.1:{port}/{runs_page(experiment, view)}" for title, view in views.items()}
