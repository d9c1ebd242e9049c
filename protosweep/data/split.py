"""A seeded split of labelled images: compositional for pairs, and even by class for classes."""

import csv
import io
import os
import random
import shutil
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, maximum_bipartite_matching

from protosweep.data.check import Findings, check, image_keys
from protosweep.data.dataset import UNSPLIT, Dataset
from protosweep.data.readers import read_dataset
from protosweep.errors import InputError, listing, unknown
from protosweep.store import Store
from protosweep.system.files import write_text
from protosweep.system.tables import Table, read_table

ATTEMPTS = 200
Pair = tuple[str, ...]


def _covering_pairs(pairs: list[Pair], draw: random.Random) -> set[Pair]:
    """A smallest set of pairs that holds every primitive: a maximum matching, and one pair for each one left."""
    pairs = draw.sample(pairs, len(pairs))
    attrs, objs = (
        {name: index for index, name in enumerate(dict.fromkeys(names))} for names in zip(*pairs, strict=True)
    )
    graph = coo_array((np.ones(len(pairs)), ([attrs[a] for a, _ in pairs], [objs[o] for _, o in pairs])))
    partner = maximum_bipartite_matching(graph.tocsr(), perm_type="column")
    cover: set[Pair] = {(a, o) for a, o in pairs if partner[attrs[a]] == objs[o]}
    held_attrs, held_objs = (set(names) for names in zip(*cover, strict=True))
    for a, o in pairs:
        if a not in held_attrs or o not in held_objs:
            cover.add((a, o))
            held_attrs.add(a)
            held_objs.add(o)
    return cover


def _attempt(units: list[set[Pair]], unseen: float, held_out: float, draw: random.Random) -> list[str] | None:
    pairs = sorted(set().union(*units))
    cover = _covering_pairs(pairs, draw)
    spare = [pair for pair in draw.sample(pairs, len(pairs)) if pair not in cover]
    if len(spare) < 2:
        raise InputError(
            f"no compositional split exists: keeping every attribute and object in training takes {len(cover)} of the "
            f"{len(pairs)} pairs, and validation and test each need one more. Add photos of other combinations"
        )
    count = min(max(round(unseen * len(pairs)), 2), len(spare))
    home = {pair: ("test", "val")[index % 2] for index, pair in enumerate(spare[:count])}
    splits = [UNSPLIT] * len(units)
    free = defaultdict(list)
    for index, unit in enumerate(units):
        forced = {home[pair] for pair in unit if pair in home}
        if len(forced) > 1:
            return None
        splits[index] = forced.pop() if forced else "train"
        if splits[index] == "train":
            free[min(unit)].append(index)
    turn = 0
    for members in free.values():
        for index in draw.sample(members, min(max(round(held_out * len(members)), 2), len(members) - 1)):
            splits[index] = ("test", "val")[turn % 2]
            turn += 1
    found = {
        split: set().union(*(unit for unit, own in zip(units, splits, strict=True) if own == split))
        for split in ("train", "val", "test")
    }
    seen = found["train"]
    covered = all({pair[kind] for pair in seen} == {pair[kind] for pair in pairs} for kind in (0, 1))
    apart = not (found["val"] & found["test"]) - seen
    return splits if covered and apart and found["val"] & seen and found["test"] & seen else None


def _tied_units(labels: list[Pair], ties: list[list[str]]) -> tuple[list[set[Pair]], np.ndarray]:
    """The labels in each unit, and each image's unit. Equal values in any list of `ties` join images, unless empty."""
    links = [(index, index) for index in range(len(labels))]
    for values in ties:
        first: dict[str, int] = {}
        links += [(index, first.setdefault(value, index)) for index, value in enumerate(values) if value]
    count, unit_of = connected_components(coo_array((np.ones(len(links)), np.array(links).T), shape=(len(labels),) * 2))
    units: list[set[Pair]] = [set() for _ in range(count)]
    for unit, label in zip(unit_of, labels, strict=True):
        units[unit].add(label)
    return units, unit_of


def assign_class_splits(labels: list[Pair], ties: list[list[str]], seed: int, held_out: float) -> list[str]:
    """A split for each image. Each class keeps some to train on, and gives the rest to test and validation in turn."""
    units, unit_of = _tied_units(labels, ties)
    by_class = defaultdict(list)
    for index, unit in enumerate(units):
        by_class[min(unit)].append(index)
    splits, draw = ["train"] * len(units), random.Random(seed)
    for members in by_class.values():
        count = min(max(round(held_out * len(members)), 2), len(members) - 1)
        for turn, index in enumerate(draw.sample(members, count)):
            splits[index] = ("test", "val")[turn % 2]
    if "val" not in splits:
        raise InputError("no split exists: a class needs three images, or groups of them, to give one to each part")
    return [splits[unit] for unit in unit_of]


def assign_splits(labels: list[Pair], ties: list[list[str]], seed: int, unseen: float, held_out: float) -> list[str]:
    """A compositional split for each image."""
    units, unit_of = _tied_units(labels, ties)
    draw = random.Random(seed)
    for attempt in range(ATTEMPTS):
        # Later attempts ask for fewer unseen pairs, which is easier where groups span pairs.
        if splits := _attempt(units, unseen * (1 - attempt / ATTEMPTS), held_out, draw):
            return [splits[unit] for unit in unit_of]
    if all(len(unit) == 1 for unit in units):
        why = "a seen pair must have a group to train on and another to hold out, and too few pairs have two"
    else:
        why = "groups that span several pairs tie too much together"
    raise InputError(
        f"no split was found for these {len(units)} groups of images: {why}. Add specimens, or use finer groups"
    )


def split_dataset(
    root: Path,
    store: Store,
    seed: int,
    group: str | None,
    unseen: float,
    held_out: float,
    out: Path | None,
    force: bool,
    class_level: int | None = None,
) -> tuple[Path, Findings]:
    """Write labels.csv with a `set` column. A table that this replaces is kept beside it."""
    dataset = read_dataset(root, class_level)
    if dataset.published and not dataset.label_file.is_dir():
        raise InputError(f"{root} is not a label table of your own or class folders, so there is nothing to split")
    if not (0 < unseen < 1 and 0 < held_out < 1):
        raise InputError("the shares of unseen pairs and of held-out images must be between 0 and 1")
    is_table = dataset.label_file.is_file()
    if not is_table:
        dataset.examples = [example._replace(row=row) for row, example in enumerate(dataset.examples)]
    table = read_table(dataset.label_file, ["image"]) if is_table else _as_table(dataset)
    if any(table.columns.get("set", ())) and not (force or out):
        had = "a 'set' column" if is_table else "a split"
        raise InputError(f"{dataset.label_file} has {had} already: add --force to replace it")
    if group and group.lower() not in table.columns:
        raise InputError(unknown("group column", group, table.columns))
    findings = Findings(errors=list(dataset.faults))
    keys = image_keys(dataset, store, findings)
    if findings.errors:
        raise InputError(f"mend these first: {listing(findings.errors)}")
    position = {row: index for index, row in enumerate(table.rows)}
    rows = [position[example.row] for example in dataset.examples]
    ties = [keys] + ([[table.columns[group.lower()][row] for row in rows]] if group else [])
    labels = [example.label for example in dataset.examples]
    if dataset.kind == "classes":
        splits = assign_class_splits(labels, ties, seed, held_out)
    else:
        splits = assign_splits(labels, ties, seed, unseen, held_out)

    target = (out or dataset.root) / "labels.csv"
    columns = table.columns | {"set": ["NA"] * len(table.rows)}
    for row, example, split in zip(rows, dataset.examples, splits, strict=True):
        columns["set"][row] = split
        columns["image"][row] = _relative(dataset, example.image, target.parent)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([list(columns), *zip(*columns.values(), strict=True)])
    if target.exists():
        names = (target.with_name(f"labels.before-split{f'-{n}' * (n > 1)}.csv") for n in range(1, 10**6))
        shutil.copyfile(target, next(name for name in names if not name.exists()))
    write_text(target, text.getvalue())
    findings = check(read_dataset(target), store)
    findings.warnings = dataset.remarks + findings.warnings
    return target, findings


def _as_table(dataset: Dataset) -> Table:
    """Class folders or list files as a label table. A class goes by its name, unless another has the same."""
    uses = Counter(dataset.class_names.values())
    label = {key: name if uses[name] == 1 else key for key, name in dataset.class_names.items()}
    columns = {
        "image": [example.image for example in dataset.examples],
        "label": [label[example.label[0]] for example in dataset.examples],
        "set": ["" if dataset.came_unsplit else example.split for example in dataset.examples],
    }
    return Table(
        dataset.root, ",", {name: name for name in columns}, columns, [example.row for example in dataset.examples]
    )


def _relative(dataset: Dataset, image: str, folder: Path) -> str:
    return Path(os.path.relpath((dataset.image_root / image).absolute(), folder.absolute())).as_posix()
