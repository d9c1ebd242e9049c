"""Runs first in every Python of a run. That may be one as old as 3.7, with no protosweep or other package."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import json
import os
import signal
import sys
from typing import Any

VARIABLE = "PROTOSWEEP_SEAL"  # it names the file with the options
PARTS = ("observer", "write_guard", "library_hooks", "option_hooks")


class FromThePrivateFolder:
    """Finds the snapshot's copy of a module that another finder, such as an editable install's, has found live."""

    def __init__(self, observer: Any) -> None:
        self.own = observer.in_private_folder

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if path is not None and all(self.own(folder) == folder for folder in path):
            return None
        later = [one for one in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(one, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.has_location and self.own(spec.origin) != spec.origin:
            return importlib.util.spec_from_file_location(name, self.own(spec.origin))
        return spec


def _keep_bytecode_in(cache: str, root: str, guard: Any) -> None:
    """By its source's content. None is left in the private folder, and an environment need not be writable."""
    loader: Any = importlib.machinery.SourceFileLoader
    get_data, set_data = loader.get_data, loader.set_data

    def cached(own: Any, path: str) -> str:
        about = f"{os.path.basename(path)} {own.path_stats(own.path)['mtime']}"
        return f"{cache}/{importlib.util.source_hash(get_data(own, own.path) + os.fsencode(about)).hex()}.pyc"

    def get_bytecode(own: Any, path: str) -> bytes:
        is_missing = str(path).endswith(".pyc") and path != own.path and not os.path.lexists(path)
        return get_data(own, cached(own, path) if is_missing else path)

    def set_bytecode(own: Any, path: str, data: bytes, **options: Any) -> None:
        is_sealed = os.path.abspath(path).startswith(root) or not guard.walls.allows(os.path.realpath(path))
        set_data(own, cached(own, path) if is_sealed else path, data, **options)

    loader.get_data, loader.set_data = get_bytecode, set_bytecode


def _note_sigterm(observer: Any) -> None:
    """A trainer such as Lightning's stops early on it, and exits with 0."""
    set_handler, main = signal.signal, os.getpid()

    def set_noting_handler(number: int, handler: Any) -> Any:
        def noting(*arguments: Any) -> Any:
            if os.getpid() == main:
                observer.note("sigterm", "")
            return handler(*arguments)

        is_a_helper = "--multiprocessing-fork" in sys.argv or observer.has_a_python_above
        return set_handler(
            number, noting if number == signal.SIGTERM and callable(handler) and not is_a_helper else handler
        )

    signal.signal = set_noting_handler  # type: ignore[assignment]


def start() -> Any:
    """Returns the observer."""
    with open(os.environ[VARIABLE]) as file:
        options = json.load(file)
    names = [f"{__package__}.{name}" if __package__ else name for name in PARTS]
    observing, guarding, libraries, option_hooks = map(importlib.import_module, names)
    for name in names if not __package__ else ():
        del sys.modules[name]  # the script may have a module of that name
    observer = observing.Observer(options)
    guard = guarding.WriteGuard(options["walls"], observer)
    sys.path[:] = [observer.in_private_folder(entry) for entry in sys.path if entry != os.path.dirname(__file__)]
    sys.meta_path.insert(0, FromThePrivateFolder(observer))
    _keep_bytecode_in(options["bytecode"], options["root"], guard)
    _note_sigterm(observer)
    libraries.install(options, observer, guard, option_hooks)
    observer.install()
    guard.install()
    return observer


if __name__ == "sitecustomize" and VARIABLE in os.environ:
    start()
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # the environment's own, which this one hides
    except ImportError:
        sys.modules[__name__] = ours
