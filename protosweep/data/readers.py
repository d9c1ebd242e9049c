"""Read a data set's labels from any of the layouts that protosweep knows."""

import pickle
import random
from collections import defaultdict
from pathlib import Path
from typing import Any

from protosweep.data import catalog
from protosweep.data.class_folders import list_files, read_class_folders, read_list_files
from protosweep.data.dataset import SPLIT_NAMES, SPLITS, UNSPLIT, Dataset, Example, Kind, clean_label
from protosweep.errors import InputError, NotFetchedError, unknown
from protosweep.system.files import derive_seed, read_user_json, read_user_text
from protosweep.system.tables import MAX_BYTES, Table, read_table

PAIR_FOLDER = "compositional-split-natural"
METADATA = f"metadata_{PAIR_FOLDER}.t7"
TABLE_NAMES = ("labels.csv", "labels.tsv", "labels.xlsx")
CARVED_SHARE = 0.2


def read_dataset(root: Path, class_level: int | None = None) -> Dataset:
    """`root` is a folder, or the label table or split file in it. `class_level` chooses among nested class folders."""
    if not root.exists():
        advice = catalog.how_to_get(root.name)
        raise (NotFetchedError if advice else InputError)(f"the data folder {root} does not exist{advice}")
    dataset = _from_label_files(root)
    if dataset and class_level is not None:
        raise InputError(f"class_level chooses among class folders, but the labels come from {dataset.label_file}")
    dataset = dataset or _from_folders(root, class_level)
    if dataset.kind == "compositional":
        return dataset
    names = sorted({example.label[0] for example in dataset.examples})
    dataset.class_names = dataset.class_names or {name: name for name in names}
    return _with_validation(catalog.recognised(dataset))


def data_kind(root: Path) -> Kind:
    if (root / PAIR_FOLDER).is_dir():
        return "compositional"
    dataset = _from_label_files(root)
    return dataset.kind if dataset else "classes"


def _from_label_files(root: Path) -> Dataset | None:
    if (root / PAIR_FOLDER).is_dir():
        return _standard_layout(root)
    if root.is_file() and root in (lists := list_files(root.parent)):
        return read_list_files(root.parent, lists)
    found = [root] if root.is_file() else [root / name for name in TABLE_NAMES] + sorted(root.glob("split_*.json"))
    if label_file := next((path for path in found if path.is_file()), None):
        return _coop_split(label_file) if label_file.suffix == ".json" else _label_table(label_file)
    return _aircraft_lists(root) if (root / "images_variant_test.txt").is_file() else None


def _from_folders(root: Path, class_level: int | None) -> Dataset:
    if class_level is None and (lists := list_files(root)):
        return read_list_files(root, lists)
    dataset = read_class_folders(root, class_level)
    if len(dataset.classes) < 2:
        expected = f"expected labels.csv, {PAIR_FOLDER}/, split_*.json, train.txt or class folders"
        raise InputError("; ".join([f"{root} has no labels: {expected}", *dataset.remarks]))
    return dataset


def _standard_layout(root: Path) -> Dataset:
    pairs: dict[str, set[tuple[str, ...]]] = {split: set() for split in SPLITS}
    for split in SPLITS:
        path = root / PAIR_FOLDER / f"{split}_pairs.txt"
        for number, line in enumerate(read_user_text(path, MAX_BYTES).splitlines(), 1):
            if len(line.split()) == 2:
                pairs[split].add(tuple(line.split()))
            elif line.strip():
                raise InputError(f"{path}, row {number}: expected an attribute and an object, not '{line}'")
    dataset = Dataset(root, "compositional", root / METADATA, root / "images", [], pairs, published=True)
    if not dataset.label_file.is_file():
        return dataset
    listed = set().union(*pairs.values())
    for number, row in enumerate(metadata_rows(dataset.label_file), 1):
        # As in every public loader, a row whose pair no list names is left out.
        if row["set"] in SPLITS and (row["attr"], row["obj"]) in listed:
            dataset.examples.append(Example(row["image"], (row["attr"], row["obj"]), row["set"], number))
    return dataset


def metadata_rows(path: Path) -> list[dict[str, str]]:
    import torch

    try:
        rows = torch.load(path, weights_only=True)
        return [{key: str(row[key]) for key in ("image", "attr", "obj", "set")} for row in rows]
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError, ValueError, OSError):
        raise InputError(f"{path} is not a plain list of rows with image, attr, obj and set") from None


def label_columns(table: Table) -> tuple[str, ...]:
    for columns in (("attr", "obj"), ("label",), ("class",)):
        if set(columns) <= table.columns.keys():
            return columns
    raise InputError(f"{table.path} needs the columns attr and obj, or the column label")


def _label_table(path: Path) -> Dataset:
    table = read_table(path, ["image"])
    columns = label_columns(table)
    kind: Kind = "compositional" if len(columns) == 2 else "classes"
    dataset = Dataset(path.parent, kind, path, path.parent, [])
    is_split = any(table.columns.get("set", ()))
    for index, row in enumerate(table.rows):
        image = table.columns["image"][index].replace("\\", "/")
        label = tuple(clean_label(table.columns[column][index]) for column in columns)
        split = table.columns["set"][index].lower() if is_split else None
        if split == "na":
            continue
        if not image or not all(label):
            empty = ("image", *columns)[(image, *label).index("")]
            dataset.faults.append(f"{path}, row {row}: the {empty} is empty")
        elif split is not None and split not in SPLIT_NAMES:
            dataset.faults.append(f"{path}, row {row}: {unknown('set', split, SPLITS)}")
        else:
            dataset.examples.append(Example(image, label, SPLIT_NAMES.get(split or "", UNSPLIT), row))
    return dataset


def _coop_split(path: Path) -> Dataset:
    content: Any = read_user_json(path)
    dataset = Dataset(path.parent, "classes", path, path.parent, [], published=True)
    names: dict[int, str] = {}
    try:
        for split in SPLITS:
            for image, number, name in content.get(split, []):
                names[int(number)] = str(name)
                dataset.examples.append(Example(str(image), (str(int(number)),), split, len(dataset.examples) + 1))
        first = dataset.examples[0].image
    except (AttributeError, IndexError, TypeError, ValueError, OverflowError):
        raise InputError(f"{path} is not a CoOp split: expected lists of [image, class number, class name]") from None
    dataset.class_names = {str(number): names[number] for number in sorted(names)}
    # Each of CoOp's data sets keeps its pictures in a folder of another name.
    folders = [path.parent, *sorted(path.parent.glob("*/")), *sorted(path.parent.glob("*/*/"))]
    dataset.image_root = next((folder for folder in folders if (folder / first).is_file()), path.parent)
    return dataset


def _aircraft_lists(root: Path) -> Dataset:
    dataset = Dataset(root, "classes", root / "images_variant_test.txt", root / "images", [])
    for split in SPLITS:
        lines = read_user_text(root / f"images_variant_{split}.txt", MAX_BYTES).splitlines()
        for row, (number, _, variant) in enumerate((line.strip().partition(" ") for line in lines), 1):
            if variant:
                dataset.examples.append(Example(f"{number}.jpg", (variant,), split, row))
    return dataset


def _with_validation(dataset: Dataset) -> Dataset:
    """Give a classification set the validation and test parts that it lacks, and say so."""
    present = {example.split for example in dataset.examples}
    dataset.came_unsplit = present == {UNSPLIT}
    if "test" not in present:
        source = UNSPLIT if UNSPLIT in present else "val" if "val" in present else "train"
        dataset.examples = [item._replace(split="test") if item.split == source else item for item in dataset.examples]
        present = (present - {source}) | {"test"}
    if "val" in present:
        return dataset
    source = "train" if "train" in present else "test"
    by_class = defaultdict(list)
    for index, example in enumerate(dataset.examples):
        if example.split == source:
            by_class[example.label].append(index)
    for label, members in by_class.items():
        count = min(max(round(CARVED_SHARE * len(members)), 1), len(members) - 1)
        for index in random.Random(derive_seed("carve", label)).sample(members, count):
            dataset.examples[index] = dataset.examples[index]._replace(split="val")
    dataset.carved_from = source
    return dataset
