"""What a release may not break: the public surface, run ids, and homes that users have stored."""

import inspect
import shutil
import tarfile

import pytest
import typer
from pydantic import BaseModel

import protosweep
from protosweep import spec
from protosweep.cli import app
from protosweep.runs.loading import load_method
from protosweep.search_spaces import quiet_studies, studies
from protosweep.search_spaces.space import Range
from protosweep.trainables.core import registry
from tests import support

STORED = support.REPOSITORY / "tests/stored"


def commands(command, name="protosweep"):
    yield from (f"{name} {option}" for parameter in command.params for option in parameter.opts)
    for own, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {own}")


def surface():
    yield from commands(typer.main.get_command(app))
    for name in protosweep.__all__:
        value = getattr(protosweep, name)
        parameters = (
            () if inspect.isclass(value) and issubclass(value, BaseException) else inspect.signature(value).parameters
        )
        yield f"python {name}"
        for key, parameter in dict(parameters).items():
            yield f"python {name} {key}" + ("" if parameter.default is parameter.empty else f"={parameter.default}")
    for model in (spec.Spec, spec.Search, spec.Confirm, spec.Compare, spec.Resources, spec.Describe, Range):
        for key, field in model.model_fields.items():
            plain = not field.is_required() and not isinstance(field.default, BaseModel)
            yield f"spec {model.__name__.lower()} {key}" + (f"={field.default}" if plain else "")
    for name, kind, reference in registry.METHODS:
        # Defaults are left out of run ids, so changing one must come with a new version.
        code = registry.imported(reference)
        defaults = (f"{key}={field.default}" for key, field in code.Settings.model_fields.items())
        yield from (f"method {name} on {kind}, {code.version}: {default}" for default in defaults)
    yield from (f"study {name}" for name in studies() | quiet_studies())


def test_the_public_surface():
    """A line leaves surface.txt only with an upgrade step in CHANGELOG.md."""
    assert sorted(surface()) == (STORED / "surface.txt").read_text().splitlines()


@pytest.mark.parametrize(
    ("name", "params", "expected"),
    [
        ("lgpro", {"gamma": 0.5, "k": 3, "tuning": "heads"}, "46c730138b443d84e96a"),
        ("cluspro", {}, "5978a526ff9d27ebb73d"),
        ("cgbc", {"aggregate": "symmetric", "m": 16}, "be91475eb9320c62ccd8"),
    ],
)
def test_example_run_ids(name, params, expected):
    method = load_method(name)
    assert (
        method.run_key(method.settings({"data": "anywhere", **params}), 7, {"data": "d", "backbone": "b"}) == expected
    )


def test_an_example_data_fingerprint():
    from PIL import Image

    for name, shade in {"a": 0, "b": 100}.items():
        Image.new("L", (3, 2), shade).save(f"{name}.png")
    labels = support.write("labels.csv", "image,attr,obj,set\na.png,old,car,train\nb.png,new,car,test")
    assert protosweep.data_check(labels).fingerprint == "4b6522350129eaee6ac1"


def test_a_home_of_format_1_without_its_mirror_opens_whole(home, empty_mirror, in_process):
    with tarfile.open(STORED / "home-format-1.tar.xz") as archive:
        archive.extractall(home, filter="data")
    shutil.copy(empty_mirror, home)
    assert [(one["name"], one["done"]) for one in protosweep.status()["sweeps"]] == [("shapes", 3), ("square", 6)]
    assert "t-SNE" in protosweep.report("shapes").report.read_text()
    assert protosweep.sync() == ["shapes", "square"]
    resumed = protosweep.sweep(home / "square.yaml")
    assert (resumed.trained, resumed.winner, resumed.table.rows[0].summary.mean) == (0, {"x": 3}, 109.5)
    assert protosweep.export("square").exists()


def test_a_newer_home_is_refused(home):
    support.write(home / "format.json", '{"format": 4}')
    with pytest.raises(protosweep.InputError, match="upgrade protosweep"):
        protosweep.status()


def test_help_imports_nothing_heavy():
    code = (
        "import sys, protosweep.cli; print({'torch', 'ray', 'mlflow', 'optuna', 'scipy', 'pandas'} & "
        "sys.modules.keys())"
    )
    assert support.python(code) == "set()\n"
