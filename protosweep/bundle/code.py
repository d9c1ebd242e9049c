"""The code that a sweep's runs read: into a bundle, and out of it into a project that can be run."""

import glob
import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from protosweep.errors import InputError, listing
from protosweep.runs.sandbox.outside import ABSENT, WRITTEN, parts_of
from protosweep.runs.sandbox.project import SETTINGS_SUFFIXES, SOURCE_SUFFIXES, suffix_of
from protosweep.runs.sandbox.reads import FILES, LIST, WORKING
from protosweep.runs.sandbox.snapshot import stored_snapshot
from protosweep.store import Record, Store
from protosweep.system.secrets import holds_a_secret, is_secret_file

MAX_JSON_BYTES = 2**16  # a larger file is data, and no config


def _that_travel(record: Record) -> dict[str, str]:
    """Those of a run's inputs that mean anything on another machine."""
    reads = {name: content for name, content in (record.reads or {}).items() if content not in (ABSENT, WRITTEN)}
    return {
        name: reads[name]
        for name in reads
        if parts_of(name)[0] in ("", FILES, LIST) and not os.path.isabs(parts_of(name)[1])
    }


class Code:
    """`files` are for the bundle, by their names in it, and `names` finds each by its hash.

    What may hold a secret is `left_out`, and so is its hash.
    """

    def __init__(self, records: Iterable[Record], store: Store) -> None:
        self.store = store
        self.files: dict[str, bytes] = {}
        self.names: dict[str, str] = {}
        self.left_out: set[str] = set()
        for record in records:
            for name, content_hash in _that_travel(record).items():
                if is_secret_file(name):
                    self.left_out.add(name)
                elif (
                    content_hash not in self.names
                    and (content := self._content(record, name, content_hash)) is not None
                ):
                    self._add(name, content_hash, content, is_config=name == record.own_code.get("config"))

    def _content(self, record: Record, name: str, content_hash: str) -> bytes | None:
        """From the home, or for a module beside the project, from where it lies."""
        path = self.store.snapshot_file(content_hash)
        if not path.is_file() and name.endswith(".py") and (snapshot := stored_snapshot(self.store, record.snapshot)):
            path = Path(snapshot.absolute(name))
        content = path.read_bytes() if path.is_file() else None
        return content if content is not None and hashlib.sha256(content).hexdigest() == content_hash else None

    def _add(self, name: str, content_hash: str, content: bytes, is_config: bool) -> None:
        suffix = suffix_of(name)
        is_settings = is_config or suffix in SETTINGS_SUFFIXES or (suffix == ".json" and len(content) <= MAX_JSON_BYTES)
        if not (is_settings or suffix in SOURCE_SUFFIXES or content.startswith(b"#!")):
            return
        if holds_a_secret(content.decode(errors="replace"), is_code=suffix == ".py"):
            self.left_out.add(name)
            return
        inside = "code/" + name.replace("../", "_above/")
        if inside in self.files:  # runs were kept across an edit
            inside = f"code-{content_hash[:8]}{inside.removeprefix('code')}"
        self.files[inside], self.names[content_hash] = content, inside

    def about_project(self, record: Record) -> dict[str, Any]:
        """A run's fields in the bundle. `place` is as much of its folder's path as its files' names lead up.

        `folders` are those of the project that it wrote to.
        """
        if record.reads is None:
            return {}
        reads = {name: content for name, content in _that_travel(record).items() if name not in self.left_out}
        fields: dict[str, Any] = {
            "reads": reads,
            "left_out": sorted(self.left_out & record.reads.keys()),
            "place": "",
            "folders": [],
        }
        if snapshot := stored_snapshot(self.store, record.snapshot):
            project, work = snapshot.project, self.store.run_folder(record.id).work
            if levels := max(name.count("../") for name in [*reads, reads.get(WORKING, "") + "/"]):
                # The folder that is named after its owner stays out.
                fields["place"] = "/".join(Path(project.folder.replace(str(Path.home()), "/_/_")).parts[-levels:])
            inner = [path for path in snapshot.contents.folders if path.startswith(project.working + "/")]
            fields["folders"] = [
                snapshot.relative(path) for path in inner if (work / os.path.relpath(path, project.working)).is_dir()
            ]
        return fields


def lay_out(run: Mapping[str, Any], carried: Mapping[str, Path], top: Path) -> list[Path]:
    """Write the run's code under `top`. Returns the code's folder and the working one."""
    (top / ".git").mkdir(parents=True)  # it marks where the project ends
    folder = _within(top, top, run["place"])
    working = _within(top, folder, run["reads"].get(WORKING, "."))
    for place in (folder, working):
        place.mkdir(parents=True, exist_ok=True)
    for name, source in carried.items():
        target = _within(top, folder, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(source.read_bytes())
        target.chmod(0o755)
    return [folder, working]


def link_data(run: Mapping[str, Any], named: Iterable[str], folder: Path, top: Path, data: Path | None) -> None:
    """The rest of what the run read is looked for in the working folder, under the name that it had.

    `named` are the texts in its command and settings. `data` stands for the one file or folder that is not found.
    """
    read = [name for name in run["reads"] if not name.startswith((LIST, WORKING))]
    missing = []
    for name in [*read, *run["left_out"], *named]:
        is_pattern, plain = name.startswith(FILES), name.removeprefix(FILES)
        if not plain or os.path.isabs(plain) or not Path(os.path.abspath(folder / plain)).is_relative_to(top):
            continue
        pattern = glob.escape(plain.rpartition("*")[0]) + "*" + plain.rpartition("*")[2].rstrip(".")
        found = glob.glob(pattern) if is_pattern else list(filter(os.path.exists, [plain]))
        for path in found:
            if not os.path.lexists(target := _first_absent(folder, path)):
                target.symlink_to(os.path.abspath(os.path.relpath(target, folder)))
        is_needed = name in read or (name in run["left_out"] and not is_secret_file(name))
        if is_needed and not found and not os.path.exists(folder / plain):
            missing.append(_first_absent(folder, plain))
    missing = list(dict.fromkeys(missing))
    if data and len(missing) == 1:
        missing.pop().symlink_to(data)
    if missing:
        raise InputError(
            f"the run read {listing(os.path.relpath(path, folder) for path in missing)}, which the bundle does not "
            "hold, as it carries no data and no file with a secret: put that in this folder, or name it with --data"
        )
    for name in run["folders"]:  # those that it wrote to
        if not os.path.lexists(_first_absent(folder, name)):
            _within(top, folder, name).mkdir(parents=True, exist_ok=True)


def _first_absent(folder: Path, name: str) -> Path:
    """The first step on the way to this name that the folder lacks, or the last."""
    path = folder
    for step in Path(name).parts:
        path = Path(os.path.abspath(path / step))
        if not os.path.lexists(path) or path.is_symlink():
            break
    return path


def _within(top: Path, folder: Path, name: str) -> Path:
    path = Path(os.path.abspath(folder / name))
    if not path.is_relative_to(top):
        raise InputError(f"the bundle names '{name}', which is outside its project")
    return path
