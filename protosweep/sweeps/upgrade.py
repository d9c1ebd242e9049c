"""Find the runs of a user's own code that a home of format 1 holds.

Their ids hashed the files that protosweep guessed a run to read, so that guess lives on here, and nowhere else.
What they really read is not known. So from the day that one is found, it counts as having read the whole project.
"""

import ast
import functools
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from protosweep.errors import InputError
from protosweep.runs.loading import live_digest
from protosweep.runs.method import Method
from protosweep.runs.python.imports import files_of, imported_by, source_hash, source_root
from protosweep.runs.sandbox.project_inputs import content_paths
from protosweep.runs.sandbox.reads import Seen, fingerprint, names_of
from protosweep.runs.sandbox.watch import add_to_journal
from protosweep.runs.script.script import Script
from protosweep.spec.nesting import leaves
from protosweep.store import Store
from protosweep.system.files import digest
from protosweep.trainables.core.places import Places
from protosweep.trainables.core.settings import Settings


class Format1Runs:
    """Those of one method."""

    def __init__(self, method: Method, folders: Sequence[Path], store: Store) -> None:
        self.method, self.folders, self.store = method, folders, store
        self.script = method.code if isinstance(method.code, Script) else None

    def adopt(self, key: str, settings: Settings, seed: int, fingerprints: dict[str, str]) -> None:
        """If the home holds this run, make it a candidate for the key."""
        snapshot, store = self.method.snapshot, self.store
        if snapshot is None or store.first_format > 1 or self.version is None:
            return
        nulls = {key for key, value in leaves(settings.active()).items() if value is None}
        if self.script and any(f"={{{key}}}" in argument for key in nulls for argument in self.script.arguments):
            return  # that run was never given its null
        fingerprints = fingerprints | self._files_in(settings)
        record = store.record(
            digest([self.method.name, self.version, settings.deciding(fingerprints), seed, fingerprints])
        )
        if record is None or record.key or record.state == "running":
            return
        record.key, record.snapshot = key, snapshot.id
        everything = Seen(missed_copied=True, missed_linked=True)
        if record.state == "done":
            names = names_of(everything, snapshot, content_paths(settings).values())
            record.reads = {name: fingerprint(name, snapshot) for name in names}
        else:
            add_to_journal(store.run_folder(record.id).journal, everything, snapshot)
        store.add_candidate(record)
        store.save(record)

    @functools.cached_property
    def version(self) -> str | None:
        """None if the project can no longer be read as it was then."""
        method, places = self.method, Places(self.folders, self.store.home)
        try:
            if self.script:
                version = self._of_script(self.script)
            else:
                module = method.name.partition(":")[0]
                own = source_hash(module, source_root(module, self.folders))
                version = f"{getattr(method.code, 'version', '')}+{own}".lstrip("+")
            depends = [
                live_digest(Path(places.required(text)), self.store) for text in method.own_code.get("depends", [])
            ]
        except (InputError, SyntaxError, ImportError, OSError):
            return None
        return f"{version}+{digest(depends)}" if depends else version

    def _of_script(self, script: Script) -> str:
        files = {*_sources(script), *_named_files(script, script.arguments[1:]), *filter(None, [script.config])}
        contents = {os.path.relpath(path, script.folder): self.store.content_digest(path) for path in files}
        arguments = [argument.replace("?}", "}") for argument in script.arguments]
        return digest([arguments, {metric: source.pattern for metric, source in script.sources.items()}, contents])

    def _files_in(self, settings: Settings) -> dict[str, str]:
        if self.script is None:
            return {}
        texts = {key: value for key, value in leaves(settings.active()).items() if isinstance(value, str)}
        named = {key: path for key, text in texts.items() for path in _named_files(self.script, [text])}
        return {key: self.store.content_digest(path) for key, path in named.items()}


def _named_files(script: Script, arguments: list[str]) -> Iterator[Path]:
    for argument in arguments:
        path = Path(os.path.abspath(script.folder / argument.rpartition("=")[2]))
        if os.path.isfile(path) and not any(path.is_relative_to(output) for output in script.snapshot.project.hidden):
            yield path


def _sources(script: Script) -> set[Path]:
    """With what Python files import from their own folder and from the script's, and what shell scripts name."""
    found: set[Path] = set()
    waiting = list(script.entry_points)
    while waiting:
        path = Path(os.path.abspath(waiting.pop()))
        if path in found:
            continue
        found.add(path)
        if path.suffix == ".py":
            found.update(_used_by_python(path, script.folder))
            continue
        for word in re.findall(r"[\w./-]+\.(?:py|sh)\b", path.read_text(errors="replace")):
            places = [folder / word.lstrip("/") for folder in (script.folder, path.parent)]
            waiting += [place for place in places if os.path.isfile(place)]
    return found


def _used_by_python(path: Path, folder: Path) -> Iterator[Path]:
    found, waiting = {path}, [path]
    while waiting:
        source = waiting.pop()
        package = ".".join(source.parent.relative_to(folder).parts) if folder in source.parents else ""
        for name, root in itertools.product(imported_by(source, package), {path.parent, folder}):
            new = set(files_of(name, root)) - found
            found |= new
            waiting += new
    yield from found
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.keyword) and node.arg == "config_path" and isinstance(node.value, ast.Constant):
            hydra = Path(os.path.abspath(path.parent / str(node.value.value)))
            for config in hydra.glob("*.yaml") if hydra == path.parent else hydra.rglob("*.yaml"):
                if not re.search(r"^command:", config.read_text(errors="replace"), re.MULTILINE):  # or it is a spec
                    yield config
