"""Which files make up a user's project, and which of them are small enough to copy."""

import itertools
import os
import re
import stat
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from protosweep.errors import InputError
from protosweep.spec.sections import OwnCode
from protosweep.store.home import JOB_COPY, names_of_a_home
from protosweep.system.files import digest
from protosweep.system.secrets import is_secret_file

SOURCE_SUFFIXES = {".py", ".pyx", ".sh", ".bash", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".r", ".jl", ".lua", ".m"}
SETTINGS_SUFFIXES = {".yaml", ".yml", ".toml", ".cfg", ".ini", ".gin", ".jsonnet"}
MAX_COPIED_FILE_BYTES = 4 * 2**20
MAX_COPIED_BYTES = 128 * 2**20
# Files of one kind under one folder are data if they are more, or larger, than this.
MAX_KIND_FILES, MAX_KIND_BYTES = 1000, 16 * 2**20
BULK_FILES = 100_000
MAX_FILES = 3_000_000
PARENTS = 2
MAX_NEIGHBOUR_FILES = 1000
WORD_IN_A_PATH = re.compile(r"""["'/]([\w.-]+)(?=["'/\s,]|$)""")

LITTER = {"__pycache__", ".DS_Store", "Thumbs.db", ".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
TOOL_FOLDERS = {".git", ".hg", ".svn", ".dvc", "node_modules"}
TOOL_MARKERS = {"pyvenv.cfg", "conda-meta"}  # a folder with one of these is an environment
SYSTEM_FOLDERS = {
    f"/{name}" for name in ("bin", "dev", "etc", "lib", "proc", "run", "sbin", "sys", "tmp", "usr", "var")
}
PROTOSWEEP = str(Path(__file__).parents[2])


def folders_without_data() -> list[str]:
    """Those of the system, apart from the places in them where people put data."""
    inner = {entry.path for folder in ("/dev", "/run") if os.path.isdir(folder) for entry in os.scandir(folder)}
    return sorted((SYSTEM_FOLDERS | inner) - {"/tmp", "/var", "/dev", "/dev/shm", "/run", "/run/media"})


def is_under(path: str, folders: Iterable[str]) -> bool:
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


def suffix_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def is_data(path: str) -> bool:
    suffix = suffix_of(path)
    return suffix not in SOURCE_SUFFIXES and suffix not in SETTINGS_SUFFIXES


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def is_everyones(folder: Path) -> bool:
    """Whether it holds all sorts of things, and so is no project unless the code itself lies in it."""
    return folder in (Path("/"), Path.home(), Path(tempfile.gettempdir()))


def root_of(folder: Path) -> Path:
    """The git repository that holds the folder, or else the folder itself."""
    for place in (folder, *folder.parents):
        if is_everyones(place) or place.name == JOB_COPY:
            break
        if (place / ".git").exists():
            return place
    return folder


@dataclass(frozen=True)
class Project:
    """The code is found from `folder`, and runs in `working`. Every path is absolute.

    `roots` are the folders that are sealed. Runs do not see what is `hidden`, and may all write to what is `shared`.
    """

    folder: str
    working: str
    roots: list[str]
    hidden: list[str] = field(default_factory=list)
    shared: list[str] = field(default_factory=list)
    spec: str = ""

    @classmethod
    def around(cls, folder: Path, working: Path, others: list[Path], code: OwnCode, spec: Path | None) -> "Project":
        """`others` are more folders that hold its code."""
        places = [folder, *others] if is_everyones(working) else [folder, working, *others]
        found = {str(root_of(place)) for place in places}
        roots = sorted(root for root in found if not is_under(root, found - {root}))

        near = [str(parent) for root in roots for parent in Path(root).parents[:PARENTS]]

        def inside(text: str, key: str) -> str:
            path = os.path.abspath(working / Path(text).expanduser())
            if is_under(str(folder), [path]):
                raise InputError(f"'{text}', under {key}, holds the project itself")
            if key == "outputs" and not is_under(path, near):
                raise InputError(f"'{text}', under {key}, is neither inside {working} nor beside it")
            return path

        hidden = [inside(text, "outputs") for text in code.hidden]
        shared = [inside(text, "shared") for text in code.shared]
        return cls(str(folder), str(working), roots, hidden, shared, str(spec or ""))


class Listing:
    """One look at every file of a project. Links are followed, but not in a circle.

    What is `passed` over is linked whole and never looked into: environments, and most of what lies beside the
    project. A `bulk` folder has too many files to list, so it has one state in `stamps`, and its inner folders.
    `targets` are the real folders that links lead to. `given` is the text of the spec.
    """

    def __init__(self, project: Project, given: str = "") -> None:
        self.project = project
        self.files: list[tuple[str, os.stat_result]] = []
        self.folders: list[str] = []
        self.passed: list[str] = []
        self.links: set[str] = set()
        self.bulk: dict[str, list[str]] = {}
        self.stamps: dict[str, str] = {}
        self.targets: set[str] = set()
        self.beside: list[str] = []
        self._count = 0
        for root in project.roots:
            self._walk(root, [os.path.realpath(root)])
        if project.roots:
            self._look_around(given)

    def _walk(self, folder: str, real_parents: list[str]) -> None:
        try:
            with os.scandir(folder) as found:
                entries = sorted(found, key=lambda entry: entry.name)
        except OSError:
            self.passed.append(folder)
            return
        names, is_root = {entry.name for entry in entries}, folder in self.project.roots
        if names & TOOL_MARKERS and not is_root and not is_under(self.project.folder, [folder]):
            self.passed.append(folder)
            return
        first_file, first_folder = len(self.files), len(self.folders)
        self.folders.append(folder)
        left_out = LITTER | names_of_a_home(names)
        has_dotfiles = is_root and is_everyones(Path(folder))
        for entry in entries:
            if has_dotfiles and entry.name.startswith("."):
                self.passed.append(entry.path)
            elif entry.name not in left_out:
                self._add(entry, real_parents)
        if len(self.files) - first_file > BULK_FILES and not is_root:
            self._as_bulk(folder, first_file, first_folder)

    def _add(self, entry: os.DirEntry[str], real_parents: list[str]) -> None:
        path = entry.path
        self._note_target(entry)
        try:
            status = entry.stat()
        except OSError:  # a broken link, or a file that has just gone
            self.passed.append(path)
            return
        if path in self.project.hidden:
            if stat.S_ISDIR(status.st_mode):
                self.folders.append(path)
        elif stat.S_ISREG(status.st_mode) and entry.name not in TOOL_FOLDERS:
            self.files.append((path, status))
            if entry.is_symlink():
                self.links.add(path)
            self._count += 1
            if self._count > MAX_FILES:
                raise InputError(
                    f"{self.project.folder} holds more than the limit of {MAX_FILES:,} files: move "
                    f"{os.path.dirname(path)} out of the project, and name it by its absolute path"
                )
        elif not stat.S_ISDIR(status.st_mode) or entry.name in TOOL_FOLDERS or path in (PROTOSWEEP, *SYSTEM_FOLDERS):
            self.passed.append(path)
        else:
            real = os.path.realpath(path) if entry.is_symlink() else os.path.join(real_parents[-1], entry.name)
            if any(is_under(parent, [real]) for parent in real_parents):
                self.passed.append(path)
            else:
                self._walk(path, [*real_parents, real])

    def _note_target(self, entry: os.DirEntry[str]) -> None:
        if entry.is_symlink() and (os.path.isdir(entry) or os.path.isfile(entry)):
            real = Path(os.path.realpath(entry.path))
            if not is_everyones(real) and str(real) not in SYSTEM_FOLDERS:
                self.targets.add(str(real if real.is_dir() or is_everyones(real.parent) else real.parent))

    def _as_bulk(self, folder: str, first_file: int, first_folder: int) -> None:
        inner = [(path[len(folder) :], status.st_size, status.st_mtime_ns) for path, status in self.files[first_file:]]
        holds_more = any(is_under(path, [folder]) for path in [self.project.folder, *self.project.hidden, *self.bulk])
        if holds_more or any(path.endswith(".py") for path, _, _ in inner):
            return
        self.stamps[folder], self.bulk[folder] = digest(inner), self.folders[first_folder:]
        self.passed = [path for path in self.passed if not is_under(path, [folder])]
        del self.files[first_file:], self.folders[first_folder:]

    def _look_around(self, given: str) -> None:
        """So that `../data` leads where it did. A small neighbour that the code names is sealed like the project."""
        project = self.project
        starts = [Path(root) for root in project.roots]
        near = {str(parent) for start in starts for parent in start.parents[:PARENTS]}
        if not is_under(project.working, project.roots):
            starts.append(Path(project.working))
            near.add(project.working)
        above = {str(parent) for start in starts for parent in start.parents} | near
        self.folders += above
        text = "\n".join([given, *(_code_in(path, status) for path, status in self.files)])
        for folder in sorted(near - {"/"}, reverse=True):
            text = text.replace(f"{folder}/", " ")  # an absolute path does not lead through the private folder
        words = set(WORD_IN_A_PATH.findall(text))
        for folder in sorted(near):
            with suppress(OSError):  # a parent may be closed to listing
                for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
                    if entry.name in LITTER or entry.path in above or entry.path in project.roots:
                        continue
                    is_named = entry.name in words and not entry.name.startswith(".") and _is_small(entry.path)
                    if is_named or any(is_under(path, [entry.path]) for path in project.hidden):
                        self.beside.append(entry.path)
                        self._add(entry, [os.path.realpath(folder)])
                    else:
                        self._note_target(entry)
                        self.passed.append(entry.path)

    def to_copy(self) -> list[tuple[str, os.stat_result]]:
        """Code first, and then the kinds of file of which there is little. The rest is data, and is linked."""
        project, code, kinds = self.project, [], defaultdict(list)
        if JOB_COPY in Path(project.folder).parts:  # Ray limits its size, and other nodes cannot see it
            return [(path, status) for path, status in self.files if not is_secret_file(path)]
        for path, status in self.files:
            if status.st_size > MAX_COPIED_FILE_BYTES or (project.shared and is_under(path, project.shared)):
                continue
            if is_data(path):
                kinds[self._top_folder(path), suffix_of(path)].append((path, status))
            else:
                code.append((path, status))
        few = [files for files in kinds.values() if len(files) <= MAX_KIND_FILES and _size(files) <= MAX_KIND_BYTES]
        chosen, room = code, MAX_COPIED_BYTES
        for files in sorted(few, key=_size):
            room -= _size(files)
            if room >= 0:
                chosen += files
        return [(path, status) for path, status in chosen if not is_secret_file(path)]

    def _top_folder(self, path: str) -> str:
        """The first folder on the way from the code's own, or from a root, to this file."""
        start = next(one for one in (self.project.folder, *self.project.roots, *self.beside) if is_under(path, [one]))
        end = path.find("/", len(start) + 1)
        return path[:end] if end > 0 else start


def _code_in(path: str, status: os.stat_result) -> str:
    if is_data(path) or status.st_size > MAX_COPIED_FILE_BYTES or not os.access(path, os.R_OK):
        return ""
    return Path(path).read_text(errors="replace")


def _is_small(path: str) -> bool:
    sizes = (1 + len(files) for _, _, files in os.walk(path, followlinks=True))
    return path not in SYSTEM_FOLDERS and all(count <= MAX_NEIGHBOUR_FILES for count in itertools.accumulate(sizes))


def bulk_stamp(folder: str) -> str | None:
    """What a snapshot that was taken now would have for it."""
    listing = Listing(Project("/", "/", []))
    listing._walk(folder, [os.path.realpath(folder)])
    return listing.stamps.get(folder)


def _size(files: list[tuple[str, os.stat_result]]) -> int:
    return sum(status.st_size for _, status in files)
