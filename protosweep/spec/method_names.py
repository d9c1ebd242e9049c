"""A method that is given as a function or a class, or as `__main__:NAME`, becomes a name that a worker can import."""

import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from protosweep.errors import InputError


def named_methods(content: Mapping[str, Any]) -> tuple[dict[str, Any], list[Path]]:
    """A copy of a spec's content, and the folders from which its methods were imported."""
    named, folders = dict(content), []
    for key, value in content.items():
        if key == "method" and (callable(value) or str(value).startswith("__main__:")):
            named[key], folder = _importable(value)
            folders.append(folder)
        elif isinstance(value, Mapping) and key not in ("params", "space"):
            named[key], inner = named_methods(value)
            folders += inner
    return named, list(dict.fromkeys(folders))


def _importable(method: Any) -> tuple[str, Path]:
    if isinstance(method, str):
        module_name, _, name = method.partition(":")
    else:
        module_name, name = getattr(method, "__module__", ""), getattr(method, "__qualname__", repr(method))
    module = sys.modules.get(module_name)
    file = getattr(module, "__file__", None)
    if not file or not Path(file).is_file() or not callable(getattr(module, name, None)) or inspect.ismethod(method):
        raise InputError(
            f"workers import a method by name, and '{name}' is not at the top level of a file. Save it in one, such "
            "as my_method.py (in a notebook, with %%writefile), and name it as my_method:train"
        )
    path = Path(file).resolve()
    imported_as = getattr(module.__spec__, "name", path.stem) if module else path.stem
    return f"{imported_as}:{name}", path.parents[imported_as.count(".") + (path.name == "__init__.py")]
