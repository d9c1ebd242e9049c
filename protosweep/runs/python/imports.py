"""Find and import a user's module."""

import ast
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from protosweep.errors import InputError, first_line, listing, unknown
from protosweep.runs.sandbox.snapshot import Snapshot
from protosweep.runs.surroundings import OUT_VARIABLE
from protosweep.system.files import digest

_loaded: dict[str, tuple[Path, str]] = {}
_importing: list[str] = []
last_resorts: list[str] = []  # the entry of `sys.path` that `own_modules.py` has added


def _file_of(module: str, root: Path, is_file: Callable[[Path], bool] = Path.is_file) -> Path | None:
    base = root.joinpath(*module.split("."))
    return next((path for path in (base.with_suffix(".py"), base / "__init__.py") if is_file(path)), None)


def files_of(module: str, root: Path) -> list[Path]:
    """Those under `root` that importing it runs: its packages' and its own."""
    parts = module.split(".")
    names = [".".join(parts[:end]) for end in range(1, len(parts) + 1)] if parts[0] != "protosweep" else []
    return [path for name in names if name and (path := _file_of(name, root))]


def imported_by(path: Path, package: str = "") -> list[str]:
    """Every name that this file may import as a module, at any depth of its code."""
    names = []
    for node in ast.walk(ast.parse(path.read_bytes(), path)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
    return names


def own_sources(module: str, root: Path, snapshot: Snapshot | None = None) -> dict[str, Path]:
    """The module's file, and those under `root` that it imports, at any depth."""
    found: dict[str, Path] = {}
    waiting, is_file = [module], snapshot.has_file if snapshot else Path.is_file
    while waiting:
        name = waiting.pop()
        if (
            not name
            or name in found
            or name.split(".")[0] == "protosweep"
            or not (path := _file_of(name, root, is_file))
        ):
            continue
        found[name] = path
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        waiting += [name.rpartition(".")[0], *imported_by(snapshot.source_of(path) if snapshot else path, package)]
        if is_installed(root):  # stay inside the installed package
            waiting = [other for other in waiting if other.split(".")[0] == module.split(".")[0]]
    return found


def refuse_inside_an_import() -> None:
    """Without this, a script that sweeps its own function would start that sweep again in each worker."""
    if _importing:
        raise InputError("it starts a sweep or a run when it is imported: put that under if __name__ == '__main__'")


@contextmanager
def _as_if_run_alone(module: str) -> Iterator[None]:
    """The module sees no arguments, and its own MLflow set-up does not redirect the mirror."""
    arguments, sys.argv = sys.argv, [f"{module}.py"]
    mlflow_variables = {name: value for name, value in os.environ.items() if name.startswith("MLFLOW_")}
    _importing.append(module)
    try:
        yield
    finally:
        _importing.pop()
        sys.argv = arguments
        if OUT_VARIABLE not in os.environ:  # within a run, the environment is the method's own
            for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
                del os.environ[name]
            os.environ.update(mlflow_variables)


def source_root(module: str, folders: Sequence[Path]) -> Path:
    places = [*folders, *(Path(entry) for entry in sys.path if entry not in last_resorts)]
    if root := next((place for place in places if _file_of(module, place)), None):
        return root.resolve()
    top = importlib.util.find_spec(module.split(".")[0])  # an editable install has a finder of its own
    if top and top.origin and not top.origin.startswith(tuple(last_resorts)):
        return Path(top.origin).parents[1 if top.submodule_search_locations else 0]
    raise InputError(f"cannot find the module '{module}' in {listing(dict.fromkeys(folders))} or the environment")


def is_installed(root: Path) -> bool:
    return root.name in ("site-packages", "dist-packages")


def module_of(name: str) -> str:
    module, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in [*module.split("."), attribute]) or module.endswith(".py"):
        raise InputError(f"the method '{name}' must have the form module:function, as in my_module:train")
    return module


def source_hash(module: str, root: Path) -> str:
    try:
        sources = own_sources(module, root)
        return digest({one: importlib.util.decode_source(path.read_bytes()) for one, path in sources.items()})
    except (SyntaxError, ValueError, ImportError) as error:
        raise InputError(f"cannot import '{module}': {type(error).__name__}: {first_line(error)}") from None


def module_named(module: str) -> ModuleType:
    try:
        with _as_if_run_alone(module):
            return importlib.import_module(module)
    except SystemExit:
        raise InputError(
            f"'{module}' exits when it is imported, as a script with required arguments does: move that under "
            "if __name__ == '__main__', or run it with 'command'"
        ) from None
    except Exception as error:  # importing runs the user's code
        raise InputError(f"cannot import '{module}': {type(error).__name__}: {first_line(error)}") from None


def attribute_of(imported: ModuleType, name: str, callable_only: bool = True) -> Any:
    module, _, attribute = name.partition(":")
    offered = [key for key, value in vars(imported).items() if callable(value) or not callable_only]
    if attribute not in offered:
        raise InputError(unknown(f"{'function' if callable_only else 'name'} in {module}", attribute, offered))
    return getattr(imported, attribute)


def import_from_folders(name: str, folders: Sequence[Path], callable_only: bool = True) -> Any:
    """With no snapshot, for code that trains nothing: a report's part, or the class that a logged model carries."""
    module = module_of(name)
    root = source_root(module, folders)
    present = root, source_hash(module, root)
    if _loaded.get(module) != present and not is_installed(root):
        for stale in own_sources(module, root):
            sys.modules.pop(stale, None)
        sys.path.insert(0, str(root))
        importlib.invalidate_caches()
    # Bytecode is checked by size and whole seconds, so it can outlive a quick edit.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        imported = module_named(module)
    finally:
        sys.dont_write_bytecode = before
    _loaded[module] = present
    return attribute_of(imported, name, callable_only)
