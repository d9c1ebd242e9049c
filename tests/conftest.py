import functools
import gc
import os
import shutil
import sys
import tarfile
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from protosweep.data.demo import draw_demo_set
from protosweep.store import Store
from tests import support
from tests.support.mock_llm import MockLLM

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Two test processes share the cores, and threads that spin while they wait would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("RAY_worker_niceness", "0")
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # the `python` of scripts
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "OPENAI_BASE_URL", "OPENAI_API_KEY"):
    os.environ.pop(name, None)


# These processes hold millions of objects, and would spend a tenth of their time looking at them for garbage.
gc.set_threshold(50_000)

# Files that start many processes lie apart, as their daemons would idle for longer while they share the cores.
LONGEST_FIRST = ["test_slurm", "test_contract", "test_training", "test_nodes", "test_init", "test_browser"]
LONGEST_FIRST += ["test_studies", "test_faults", "test_true_mirror", "test_devices", "test_report", "test_local_mode"]


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests that are marked slow")


def is_quick(item):
    """Unit tests and property tests always run."""
    if item.path.parent.name == "unit" or item.get_closest_marker("hypothesis") or item.get_closest_marker("essential"):
        return True
    return not item.get_closest_marker("slow") and not {"private_ray", "nodes"} & set(item.fixturenames)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """The longest files start first, so that both processes end together. An idle Ray costs time, so it starts last."""
    on_ray = {item.path for item in items if "private_ray" in item.fixturenames}
    items.sort(key=lambda item: (item.path in on_ray, [*LONGEST_FIRST, item.path.stem].index(item.path.stem)))
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)


@pytest.fixture(scope="session")
def empty_mirror(tmp_path_factory):
    return support.empty_mirror(tmp_path_factory.mktemp("mirror"))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("PROTOSWEEP_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


@pytest.fixture
def in_a_project(home, monkeypatch):
    """The working folder lies beside the home, so the test's own folder is outside the project."""
    (home.parent / "project").mkdir()
    monkeypatch.chdir(home.parent / "project")


@pytest.fixture
def store(home):
    return Store(home)


@pytest.fixture(scope="session")
def private_ray(tmp_path_factory):
    from protosweep.platform.ray.cluster import Cluster

    with closing(Cluster(Store(tmp_path_factory.mktemp("ray")))) as cluster:
        cluster.connect()
        yield


@pytest.fixture
def mirrored(store, empty_mirror):
    """A home whose MLflow tables exist already."""
    shutil.copy(empty_mirror, store.home)
    return store


@pytest.fixture
def ray_home(private_ray, mirrored):
    """A home for sweeps on one Ray that all such tests share."""
    return mirrored


@pytest.fixture
def unmirrored(monkeypatch):
    """For a sweep on Ray whose test does not look at MLflow, which takes seconds to import."""
    monkeypatch.setattr("protosweep.platform.driver.MirrorProcess", lambda _sweep: mock.Mock())


@pytest.fixture
def in_process(monkeypatch, request):
    """Sweeps run in this process, with no Ray. MLflow hears of them only from `sync`.

    Unless a test is marked `renders`, a figure is painted and not rendered, which would take most of its time.
    """
    support.sweep_in_process(monkeypatch)
    monkeypatch.setattr("os.fsync", lambda _descriptor: None)  # no test cuts the power
    if not request.node.get_closest_marker("renders"):
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _figure, out, **_: out.write(b"<svg/>"))
        monkeypatch.setattr("matplotlib.figure.Figure.findobj", lambda _figure, _kind: [])  # it would make every tick


@pytest.fixture
def light_open_clip(monkeypatch):
    """New processes import open_clip in half the time. They can load only its own towers."""
    monkeypatch.setenv("PYTHONPATH", str(support.LIGHT_OPEN_CLIP))


@pytest.fixture
def one_thread():
    """With tiny models, a second thread costs more than it saves."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    import open_clip

    from protosweep.selftests.samples import Samples

    # Reading a vocabulary takes longer than the rest of loading a tiny model, which is done a thousand times.
    with mock.patch("open_clip.get_tokenizer", functools.cache(open_clip.get_tokenizer)):
        yield Samples(tmp_path_factory.mktemp("samples"))


@pytest.fixture(scope="session")
def backbones(samples):
    from protosweep.selftests.tiny_models import BUILDERS

    return {name: samples.model(name) for name in BUILDERS}


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return draw_demo_set(tmp_path_factory.mktemp("data") / "shapes", {"train": 4, "val": 2, "test": 2})


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return support.class_folders(tmp_path_factory.mktemp("data") / "photos")


@pytest.fixture
def tiny(backbones, shapes):
    """An LGPro spec that trains in a second."""
    params = {"data": str(shapes), "backbone": backbones["open_clip"], "tuning": "heads", "text_source": "random"}
    return {
        "name": "tiny",
        "method": "lgpro",
        "params": params | {"n": 8, "k": 3, "epochs": 2, "batch_size": 16, "lr": 3e-3},
    }


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    """Unpacks an archive of real data by name."""
    folder = tmp_path_factory.mktemp("real")

    def unpacked(name):
        if not (folder / name).exists():
            with tarfile.open(support.outside_file(f"data/{name}.tar.xz")) as archive:
                archive.extractall(folder, filter="data")
        return folder / name

    return unpacked


@pytest.fixture
def benchmark_server(monkeypatch):
    from tests.support.benchmark_server import serving

    with serving(monkeypatch) as site:
        yield site


@pytest.fixture
def llm(monkeypatch):
    with closing(MockLLM()) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server
