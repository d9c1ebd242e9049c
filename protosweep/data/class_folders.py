"""Classes that are given by folders, or by list files of paths and ids."""

import itertools
import re
from collections import Counter, defaultdict
from pathlib import Path

from protosweep.data.dataset import SPLIT_NAMES, UNSPLIT, Dataset, Example, clean_label
from protosweep.data.pictures import by_suffix, files_under, is_litter, is_picture, suffixes
from protosweep.errors import InputError, listing
from protosweep.system.files import read_user_text
from protosweep.system.tables import MAX_BYTES

Folders = tuple[str, ...]


def read_class_folders(root: Path, level: int | None) -> Dataset:
    """A class is a folder `level` steps down, or the deepest one where a branch ends sooner."""
    folders = [path for path in sorted(root.iterdir()) if path.is_dir() and not is_litter(path.name)]
    splits = {folder.name: SPLIT_NAMES[folder.name.lower()] for folder in folders if folder.name.lower() in SPLIT_NAMES}
    dataset = Dataset(root, "classes", root, root, [])
    branches: set[Folders] = set()
    unread: dict[Path, str] = {}
    loose = []
    for path in files_under(root):
        parts = path.relative_to(root).parts
        branch = (parts[1:-1] if parts[0] in splits else ()) if splits else parts[:-1]
        label = "/".join(branch[: level or 1])
        if branch and is_picture(path):
            branches.add(branch)
            split = splits[parts[0]] if splits else UNSPLIT
            dataset.examples.append(Example("/".join(parts), (label,), split, len(dataset.examples) + 1))
        elif branch:
            unread[path] = label
        elif is_picture(path):
            loose.append("/".join(parts))
    labels = sorted({example.label[0] for example in dataset.examples})
    dataset.class_names = {label: label.rpartition("/")[2] for label in labels}
    dataset.remarks += _about_levels(root, branches, level)
    if unread:
        dataset.remarks.append(_about_unread(unread, set(labels)))
    if loose:
        dataset.remarks.append(f"{len(loose)} pictures are in no class's folder, and were left out: {listing(loose)}")
    dataset.faults += _splits_apart(dataset)
    return dataset


def _about_levels(root: Path, branches: set[Folders], level: int | None) -> list[str]:
    deepest = max(map(len, branches), default=0)
    levels = [sorted({branch[:depth] for branch in branches}) for depth in range(1, deepest + 1)]
    shown = "; ".join(
        f"level {depth} has {len(classes)}, such as {'/'.join(classes[0])}" for depth, classes in enumerate(levels, 1)
    )
    if level and branches and not 1 <= level <= deepest:
        raise InputError(f"the class folders in {root} have no level {level}: {shown}")
    if level or len(set(map(len, levels))) < 2:
        return []
    return [f"the class folders are nested, and level 1 was taken: {shown}. Choose one with class_level"]


def _about_unread(unread: dict[Path, str], labels: set[str]) -> str:
    text = f"{len(unread)} files in class folders cannot be read as pictures, and were left out: {by_suffix(unread)}"
    if lost := sorted(set(unread.values()) - labels):
        text += f". That leaves no picture of {listing(lost)}"
    return text


def _splits_apart(dataset: Dataset) -> list[str]:
    classes = defaultdict(set)
    for example in dataset.examples:
        classes[example.split].add(example.label[0])
    return [
        f"{dataset.root}: the {one} and {other} splits share no class. "
        f"One has {listing(sorted(classes[one]))}, and the other {listing(sorted(classes[other]))}"
        for one, other in itertools.combinations(classes, 2)
        if not classes[one] & classes[other]
    ]


def list_files(folder: Path) -> dict[Path, str]:
    """Files such as train.txt that hold a picture's path and a class on each line, and the split of each."""
    named = {path: SPLIT_NAMES.get(path.stem.lower(), "") for path in sorted(folder.glob("*.txt"))}
    return {path: split for path, split in named.items() if split and any(map(_listed, _lines(path)[:3]))}


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in read_user_text(path, MAX_BYTES).splitlines()]


def _listed(line: str) -> tuple[str, list[str]] | None:
    """A line's picture and its ids. A path and a class's name may both hold spaces."""
    for found in re.finditer(r'(\.\w+)"?\s*[,;\s]\s*(?=[^\s,;])', line):
        if found[1].lower() in suffixes():
            rest = line[found.end() :]
            ids = rest.split() if re.fullmatch(r"[\d\s]+", rest) else re.split(r"[,;\t]", rest)
            image = line[: found.end(1)].lstrip('"').replace("\\", "/")
            return image, [clean_label(one.strip(' "')) for one in ids if one.strip()]
    return None


def read_list_files(folder: Path, lists: dict[Path, str]) -> Dataset:
    dataset = Dataset(folder, "classes", folder, folder, [])
    has_more_ids = False
    for path, split in lists.items():
        rows = {row: _listed(line) for row, line in enumerate(_lines(path), 1) if line}
        first = next(entry for entry in rows.values() if entry)[0]
        start = next((start for start in ("images/", f"{path.stem}/") if (folder / start / first).is_file()), "")
        start = "" if (folder / first).is_file() else start
        for row, entry in rows.items():
            if entry:
                dataset.examples.append(Example(start + entry[0], (entry[1][0],), split, row))
                has_more_ids |= len(entry[1]) > 1
            elif row > 1 or is_picture(Path(_lines(path)[0])):  # else it is a header
                dataset.faults.append(f"{path}, row {row}: expected a picture's path and its class")
    if has_more_ids:
        dataset.remarks.append("the list files give several ids for an image, and the first was taken")
    dataset.class_names = _names_from_folders(dataset.examples)
    if nameless := [name for name in dataset.class_names.values() if name.isdecimal()]:
        dataset.remarks.append(f"the classes {listing(nameless)} have only numbers: prompts need words, under 'names'")
    return dataset


def _names_from_folders(examples: list[Example]) -> dict[str, str]:
    """A class that is only a number takes the name of its images' folder, if it has one folder to itself."""
    folders = defaultdict(set)
    for example in examples:
        folders[example.label[0]].add(Path(example.image).parent.name)
    users = Counter(name for names in folders.values() for name in names)
    found = {}
    for label in sorted(folders, key=lambda label: (len(label) * label.isdecimal(), label)):
        name, *others = folders[label]
        found[label] = name if label.isdecimal() and not others and users[name] == 1 else label
    return found
