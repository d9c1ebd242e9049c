"""`ray_cluster.yaml` and `ray_job.yaml` against their schemas, and what the platform assumes of its libraries."""

import importlib.metadata
import re
import shutil
import subprocess
import tomllib
from contextlib import closing
from unittest import mock

import botocore.session
import databricks.sdk
import jsonschema
import kubernetes_validate
import pytest
import yaml
from botocore.validate import validate_parameters
from databricks.sdk.service.iam import User
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from ray.autoscaler._private.util import prepare_config, validate_config

import protosweep
from protosweep.platform.mlflow import client as tracking
from protosweep.platform.mlflow import experiments, places
from protosweep.platform.mlflow.mirror import Mirror
from protosweep.platform.ray import internals
from protosweep.platform.ray.cluster import Cluster
from protosweep.spec import Resources
from protosweep.store.sweep_record import SweepRecord
from tests import support

PROJECT = tomllib.loads((support.REPOSITORY / "pyproject.toml").read_text())["project"]


@pytest.fixture(scope="module")
def config():
    """With Ray's defaults filled in, as `ray up` sees it."""
    return prepare_config(yaml.safe_load((support.REPOSITORY / "ray_cluster.yaml").read_text()))


def test_ray_and_ec2_accept_every_key(config):
    validate_config(config)
    request = botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for kind in config["available_node_types"].values():
        node = dict(kind["node_config"])
        (subnet,) = node.pop("SubnetIds")  # Ray picks one
        validate_parameters(node | {"SubnetId": subnet, "MinCount": 1, "MaxCount": 1}, request)
        assert node["ImageId"].startswith("ami-")


@pytest.mark.parametrize("role", ["head", "worker"])
def test_every_node_installs_the_same_versions_and_raises_its_file_limit(config, role):
    from ray.scripts.scripts import start

    setup, (*_, starting) = config[f"{role}_setup_commands"], config[f"{role}_start_ray_commands"]
    for command in [*setup, starting]:
        subprocess.run(["bash", "-n", "-c", command], check=True)
    installs = re.findall(r"\S*(?: )?pip install [^&]*", " && ".join(setup))
    assert [install.split()[0] for install in installs] == ["~/uv/bin/pip", "~/uv/bin/uv"]
    assert "uv==" in installs[0] and "--constraint constraints.txt" in installs[1] and "aws" in installs[1]
    assert re.search(r"--python 3\.11\.\d+ ", " ".join(setup))
    assert starting.startswith("ulimit -n 65536; ray start")
    assert set(re.findall(r"--[\w-]+", starting)) <= {flag for option in start.params for flag in option.opts}


@pytest.fixture(scope="module")
def manifests():
    return list(yaml.safe_load_all((support.REPOSITORY / "ray_job.yaml").read_text()))


def test_kubernetes_accepts_the_volume_and_the_pods_which_all_keep_the_home_on_it(manifests):
    claim, job = manifests
    cluster = job["spec"]["rayClusterSpec"]
    assert cluster["rayVersion"].split(".")[:2] == importlib.metadata.version("ray").split(".")[:2]
    kubernetes_validate.validate(claim, kubernetes_validate.latest_version(), strict=True)
    for group in [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **group["template"]}
        kubernetes_validate.validate(pod, kubernetes_validate.latest_version(), strict=True)
        ((container,), (volume,)) = pod["spec"]["containers"], pod["spec"]["volumes"]
        assert volume["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
        assert container["volumeMounts"] == [{"name": volume["name"], "mountPath": "/shared"}]
        assert {"name": "PROTOSWEEP_HOME", "value": "/shared/home"} in container["env"]


def test_kuberay_accepts_the_job(manifests):
    """The schema is in KubeRay's repository, under ray-operator/config/crd/bases, and in no package."""

    def closed(schema):
        if not isinstance(schema, dict):
            return schema
        no_others = {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
        return no_others | {key: closed(value) for key, value in schema.items()}

    definition = yaml.safe_load(support.outside_file("ray.io_rayjobs.yaml").read_text())
    (version,) = [version for version in definition["spec"]["versions"] if version["name"] == "v1"]
    jsonschema.validate(manifests[1], closed(version["schema"]["openAPIV3Schema"]))


def test_the_constraints_pin_every_dependency_and_name_no_address():
    lines = [line for line in (support.REPOSITORY / "constraints.txt").read_text().splitlines() if line[0] != "#"]
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+", line) for line in lines)
    pinned = dict(line.split("==") for line in lines)
    extras = PROJECT["optional-dependencies"]
    for wanted in map(Requirement, PROJECT["dependencies"] + extras["vllm"] + extras["aws"]):
        assert pinned[canonicalize_name(wanted.name)] in wanted.specifier


def test_rays_private_parts_are_there_in_the_one_minor_version_that_is_allowed(private_ray):
    assert internals.autoscaled_groups() == []
    with pytest.raises(AttributeError, match="no switch"):
        internals.override_constants(RAY_ENABLE_UV_RUN_RUNTIME_ENV=False, RENAMED=False)
    (ray,) = [wanted for wanted in map(Requirement, PROJECT["dependencies"]) if wanted.name == "ray"]
    major, minor, _ = importlib.metadata.version("ray").split(".")
    assert f"{major}.{int(minor) + 1}.0" not in ray.specifier
    users = [path.name for path in support.REPOSITORY.glob("protosweep/**/*.py") if "ray._private" in path.read_text()]
    assert users == ["internals.py"]


@pytest.mark.parametrize(("folder", "path"), [("", "/Users/me/protosweep-mine"), ("/Users/me/", "/Users/me/mine")])
def test_databricks_gets_an_absolute_experiment_path(in_process, mirrored, monkeypatch, folder, path):
    """A local MLflow store stands in for the workspace."""
    support.write("flat.py", "def train(params, seed):\n    return {'val/score': 1}")
    protosweep.sweep({"name": "mine", "method": "flat:train"})
    client = tracking.MlflowClient(places.tracking_uri(mirrored))
    for module in (tracking, experiments):
        monkeypatch.setattr(module, "MlflowClient", lambda _uri: client)
    workspace = mock.create_autospec(databricks.sdk.WorkspaceClient)
    workspace.return_value.current_user.me.return_value = User(user_name="me")
    monkeypatch.setattr(databricks.sdk, "WorkspaceClient", workspace)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks://profile")
    monkeypatch.setenv(places.DATABRICKS_FOLDER, folder)
    assert client.get_experiment(Mirror(SweepRecord(mirrored, "mine")).experiment).name == path
    with pytest.raises(protosweep.InputError, match="no finished run of 'mine'"):
        protosweep.sigma("mlflow:mine", "baseline")


def test_a_sweep_waits_for_the_cluster_files_gpus(private_ray, store, tmp_path, monkeypatch, capsys):
    shutil.copy(support.REPOSITORY / "ray_cluster.yaml", "ray_bootstrap_config.yaml")  # where `ray up` leaves it
    monkeypatch.setenv("HOME", str(tmp_path))
    with closing(Cluster(store)) as cluster:
        assert cluster.fit(16, 0.25, "a trial") == {"CPU": 16, "GPU": 0.25}
        with pytest.raises(protosweep.InputError, match="no node has that or can come"):
            cluster.fit(1, 64, "a trial")
    assert "waiting for the autoscaler" in capsys.readouterr().err


def test_memory_is_set_aside_for_each_trial(private_ray, store):
    with closing(Cluster(store)) as cluster:
        (node,) = cluster.nodes()
        assert cluster.slots(cluster.fit(0.1, 0, "a trial", int(node["memory"] / 3.5))) == 3
        with pytest.raises(protosweep.InputError, match=r"1.02e\+06G of memory, and no node has that"):
            cluster.fit(1, 0, "a trial", Resources(memory="1000T").memory)
