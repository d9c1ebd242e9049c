"""Import a user's method, with a hash of the source that was really loaded."""

import ast
import importlib
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from protosweep.errors import InputError, first_line, listing, unknown
from protosweep.system.files import digest

_loaded: dict[str, tuple[Path, str]] = {}


def _file_of(module: str, root: Path) -> Path | None:
    base = root.joinpath(*module.split("."))
    return next((path for path in (base.with_suffix(".py"), base / "__init__.py") if path.is_file()), None)


def own_sources(module: str, root: Path) -> dict[str, Path]:
    """The module's file, and those under `root` that it imports, at any depth."""
    found: dict[str, Path] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if not name or name in found or name.split(".")[0] == "protosweep" or not (path := _file_of(name, root)):
            continue
        found[name] = path
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        waiting.append(name.rpartition(".")[0])
        for node in ast.walk(ast.parse(path.read_bytes(), path)):
            if isinstance(node, ast.Import):
                waiting += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                waiting += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
        if root.name in ("site-packages", "dist-packages"):  # stay inside the installed package
            waiting = [other for other in waiting if other.split(".")[0] == module.split(".")[0]]
    return found


def source_root(module: str, folders: Sequence[Path]) -> Path:
    places = [*folders, *(Path(entry) for entry in sys.path)]
    if root := next((place for place in places if _file_of(module, place)), None):
        return root.resolve()
    top = importlib.util.find_spec(module.split(".")[0])  # an editable install has a finder of its own
    if top and top.origin:
        return Path(top.origin).parents[1 if top.submodule_search_locations else 0]
    raise InputError(f"cannot find the module '{module}' in {listing(dict.fromkeys(folders))} or the environment")


def import_user_code(name: str, folders: Sequence[Path], callable_only: bool = True) -> tuple[Any, str]:
    module, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in [*module.split("."), attribute]) or module.endswith(".py"):
        raise InputError(f"the method '{name}' must have the form module:function, as in my_module:train")
    root = source_root(module, folders)
    writes_bytecode = sys.dont_write_bytecode
    try:
        sources = own_sources(module, root)
        source_hash = digest({one: importlib.util.decode_source(path.read_bytes()) for one, path in sources.items()})
        if _loaded.get(module) != (root, source_hash):
            for stale in sources:
                sys.modules.pop(stale, None)
            if root.name not in ("site-packages", "dist-packages"):
                sys.path.insert(0, str(root))
            importlib.invalidate_caches()
        # Bytecode is checked by size and whole seconds, so it can outlive a quick edit.
        sys.dont_write_bytecode = True
        imported = importlib.import_module(module)
    except Exception as error:  # importing runs the user's code
        raise InputError(f"cannot import '{module}': {type(error).__name__}: {first_line(error)}") from None
    finally:
        sys.dont_write_bytecode = writes_bytecode
    _loaded[module] = root, source_hash
    offered = [key for key, value in vars(imported).items() if callable(value) or not callable_only]
    if attribute not in offered:
        raise InputError(unknown(f"{'function' if callable_only else 'name'} in {module}", attribute, offered))
    return getattr(imported, attribute), source_hash
