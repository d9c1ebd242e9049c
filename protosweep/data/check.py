"""Everything that is wrong with a data set, found at once and before any training."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from protosweep.data import catalog
from protosweep.data.dataset import SPLITS, UNSPLIT, Dataset, Example, as_text
from protosweep.data.images import contents, rescaled
from protosweep.data.readers import read_dataset
from protosweep.errors import InputError, listing
from protosweep.store import Store
from protosweep.system.files import digest
from protosweep.system.tables import likeness


@dataclass
class Findings:
    """Errors stop a sweep. Warnings do not. Marks go on every table made from the data.

    The `training_marks` among them do not concern a method that sees only the test images.
    """

    counts: dict[str, int] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    marks: list[str] = field(default_factory=list)
    training_marks: list[str] = field(default_factory=list)
    fingerprint: str = ""


def check(dataset: Dataset, store: Store, labels_only: bool = False) -> Findings:
    findings = Findings(errors=list(dataset.faults), warnings=list(dataset.remarks), marks=list(dataset.remarks))
    if dataset.kind == "compositional":
        _check_pairs(dataset, findings)
    else:
        _check_classes(dataset, findings)
    findings.counts |= {split: len(dataset.by_split[split]) for split in SPLITS}
    test_images = findings.counts["test"] + (findings.counts["val"] if dataset.carved_from == "test" else 0)
    is_published = catalog.has_the_published_test_split(dataset, test_images)
    not_comparable = catalog.comparability(dataset, test_images)
    findings.marks += not_comparable
    findings.training_marks = not_comparable if is_published else []
    if not dataset.examples:
        (findings.warnings if labels_only else findings.errors).append(f"{dataset.label_file} is missing or empty")
    keys = [example.image for example in dataset.examples] if labels_only else image_keys(dataset, store, findings)
    _check_copies(dataset, keys, findings, is_published)
    labelled = [(key, example.label, example.split) for key, example in zip(keys, dataset.examples, strict=True)]
    pairs = {split: sorted(listed) for split, listed in dataset.listed_pairs.items()}
    findings.fingerprint = digest([labelled, pairs, dataset.class_names])
    return findings


def _check_classes(dataset: Dataset, findings: Findings) -> None:
    findings.counts["classes"] = len(dataset.classes)
    for name, count in Counter(dataset.class_names.values()).items():
        if count > 1:
            findings.warnings.append(f"{count} classes are named '{name}': they stay distinct, by id")
    for split in ("train", "test"):
        present = {example.label[0] for example in dataset.by_split[split]}
        if present and (absent := [name for key, name in dataset.class_names.items() if key not in present]):
            findings.warnings.append(f"there is no {split} image of {listing(absent)}")


def _check_pairs(dataset: Dataset, findings: Findings) -> None:
    seen = dataset.pairs("train")
    findings.counts |= {"attrs": len(dataset.attrs), "objs": len(dataset.objs), "seen_pairs": len(seen)}
    for kind, names in (("attribute", dataset.attrs), ("object", dataset.objs)):
        spellings = defaultdict(list)
        for name in names:
            spellings[likeness(as_text(name))].append(name)
        for alike in spellings.values():
            if len(alike) > 1:
                findings.warnings.append(f"the {kind}s {listing(map(repr, alike))} are distinct, yet read the same")
    if dataset.by_split[UNSPLIT]:
        findings.counts["unsplit"] = len(dataset.by_split[UNSPLIT])
        findings.warnings.append(f"{dataset.label_file} has no 'set' column: run 'protosweep data split' on it")
        return
    for split in ("val", "test"):
        findings.counts[f"{split}_unseen_pairs"] = len(dataset.pairs(split) - seen)
    if not dataset.examples:
        return
    trained = {example.label for example in dataset.by_split["train"]}
    findings.warnings += [f"the training pair '{attr} {obj}' has no image" for attr, obj in sorted(seen - trained)]
    for position, (kind, names) in enumerate((("attribute", dataset.attrs), ("object", dataset.objs))):
        first_row = {example.label[position]: example.row for example in reversed(dataset.examples)}
        for name in sorted(set(names) - {label[position] for label in trained}):
            where = f"{dataset.label_file}, row {first_row[name]}: " if name in first_row else ""
            findings.warnings.append(f"{where}the {kind} '{name}' has no training image")
    if not trained:
        findings.errors.append(f"{dataset.label_file} has no training image")
    for split in ("val", "test"):
        present = {example.label in seen for example in dataset.by_split[split]}
        for wanted, kind in ((True, "a seen"), (False, "an unseen")):
            if wanted not in present:
                findings.errors.append(f"{dataset.label_file}: no {split} image has {kind} pair, so there is no AUC")


def image_keys(dataset: Dataset, store: Store, findings: Findings) -> list[str]:
    paths = [dataset.own_path(example) for example in dataset.examples]
    present = [path for path in paths if path.is_file()]
    content_of = dict(zip(present, contents(present, store), strict=True))
    scaled = Counter(content.scaled_from for content in content_of.values() if content.scaled_from)
    dataset.bit_depth = max((content.bit_depth for content in content_of.values()), default=0)
    if dataset.bit_depth:
        dataset.rescaled = rescaled(present, dataset.bit_depth, store)
        content_of |= zip(dataset.rescaled, contents(list(dataset.rescaled.values()), store), strict=True)
        scaled = Counter(f"{dataset.bit_depth}-bit" if kind.endswith("-bit") else kind for kind in scaled.elements())
    keys = []
    for example, path in zip(dataset.examples, paths, strict=True):
        key, problem, _ = content_of.get(path, ("", f"the image {path} does not exist", ""))
        if problem:
            findings.errors.append(f"{dataset.label_file}, row {example.row}: {problem}")
        keys.append(key or example.image)
    if scaled:
        kinds = ", ".join(f"{count} as {kind}" for kind, count in scaled.most_common())
        remark = f"{scaled.total()} images were scaled to 8 bits: {kinds}"
        findings.warnings.append(remark)
        findings.marks.append(remark)
    return keys


def _check_copies(dataset: Dataset, keys: list[str], findings: Findings, is_published: bool) -> None:
    """A published split is what others' figures are from, so its faults are reported and then lived with."""
    first: dict[str, Example] = {}
    tolerated = []
    for key, example in zip(keys, dataset.examples, strict=True):
        other = first.setdefault(key, example)
        where = f"{dataset.label_file}, row {example.row}: {example.image}"
        if other.split != example.split:
            leak = f"{where} ({example.split}) is the same image as row {other.row}, {other.image} ({other.split})"
            is_from_carving = {other.split, example.split} == {dataset.carved_from, "val"}
            if is_published or is_from_carving:
                tolerated.append(leak)
            else:
                findings.errors.append(leak)
        elif other.label != example.label:
            findings.warnings.append(f"{where} is the same image as row {other.row}, under another label")
    if tolerated:
        findings.warnings += tolerated
        findings.marks.append(f"{len(tolerated)} images are copies of images in another split")


def checked(root: Path, store: Store, class_level: int | None = None) -> tuple[Dataset, Findings]:
    """A data set that is fit to run on, or one error that lists what is not."""
    dataset = read_dataset(root, class_level)
    if dataset.by_split[UNSPLIT]:
        raise InputError(f"{dataset.label_file} has no 'set' column: run 'protosweep data split {root}' first")
    findings = check(dataset, store)
    if errors := findings.errors:
        more = [f"and {len(errors) - 10} more: 'protosweep data check' lists them all"] if len(errors) > 10 else []
        raise InputError("\n  ".join([f"the data in {root} cannot be used:", *errors[:10], *more]))
    return dataset, findings
