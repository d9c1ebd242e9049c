import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import protosweep
from protosweep import InputError
from protosweep.data import catalog, images
from protosweep.data.readers import METADATA, PAIR_FOLDER, read_dataset
from protosweep.data.split import assign_splits
from tests import support

ROWS = [
    ("ancient", "building", "train"),
    ("ancient", "building", "val"),
    ("ancient", "building", "test"),
    ("new", "car", "train"),
    ("new", "building", "val"),
    ("ancient", "car", "test"),
    ("wet", "car", "test"),
    ("new", "car", "NA"),
]


def test_the_standard_layout():
    rows = support.standard_layout(Path("set"), ROWS)
    for number, row in enumerate(rows):
        support.picture(Path("set/images", row["image"].replace("_", " ")), number)
    with open(f"set/{PAIR_FOLDER}/train_pairs.txt", "a") as pairs:
        pairs.write("new tower\r\n\n")
    findings = protosweep.data_check("set")
    assert not findings.errors
    assert [findings.counts[key] for key in ("attrs", "objs", "train", "val", "test")] == [3, 3, 2, 2, 3]
    assert [warning.split(": ")[-1] for warning in findings.warnings] == [
        "the training pair 'new tower' has no image",
        "the attribute 'wet' has no training image",
        "the object 'tower' has no training image",
    ]


def test_a_label_file_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    support.standard_layout(Path("set"), ROWS)
    torch.save([Payload()], f"set/{METADATA}")
    with pytest.raises(InputError, match="not a plain list of rows"):
        protosweep.data_check("set")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", catalog.COMPOSITIONAL)
@pytest.mark.slow
def test_the_official_label_files(real_data, name):
    counts = support.cli_json("data", "check", real_data("labels-only") / name, "--labels-only")
    expected = vars(catalog.COMPOSITIONAL[name]) if name != "cgqa" else {"attrs": 413, "objs": 674, "seen_pairs": 5592}
    assert {key: counts[key] for key in expected} == expected


def test_every_problem_is_reported_at_once_and_stops_a_sweep(shapes, tiny):
    root = shutil.copytree(shapes, Path("set").absolute())
    Image.open(root / "images/plain-square-train-0.png").save(root / "copy.bmp")
    whole = support.picture(root / "cut.jpg").read_bytes()
    (root / "cut.jpg").write_bytes(whole[:-100])
    extra = [
        "copy.bmp,plain,square,test",
        "cut.jpg,plain,star,train",
        "gone.png,plain,star,train",
        "x.png,,star,train",
        "x.png,plain,star,tset",
    ]
    (root / "labels.csv").write_text((root / "labels.csv").read_text() + "\n".join(extra))
    errors = sorted(error.removeprefix(f"{root}/labels.csv, ") for error in protosweep.data_check(root).errors)
    starts = [
        "row 114: copy.bmp (test) is the same image as row",
        "row 115: cannot read the image",
        "row 116: the image",
        "row 117: the attr is empty",
        "row 118: unknown set 'tset'",
    ]
    assert [error[: len(start)] for error, start in zip(errors, starts, strict=True)] == starts
    assert support.cli_here("data", "check", root, status=2).stdout.count("Error: ") == 5
    with pytest.raises(InputError, match=r"cut\.jpg"):
        protosweep.sweep(tiny, f"data={root}")


def test_pictures_as_people_have_them():
    upright = Image.new("RGB", (8, 4), "white")
    upright.paste((0, 0, 0), (0, 0, 4, 4))
    turned = Image.Exif()
    turned[0x0112] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save("exif.jpg", exif=turned, quality=100)
    upright.convert("CMYK").save("cmyk.jpg", quality=100)
    upright.convert("L").save("grey.png")
    Image.fromarray(np.asarray(upright.convert("L")).astype(np.uint16) * 257).save("deep.png")
    Image.merge(
        "RGBA", [*Image.new("RGB", (8, 4)).split(), upright.convert("L").point(lambda value: 255 - value)]
    ).save("clear.png")
    for name in ("exif.jpg", "cmyk.jpg", "grey.png", "deep.png", "clear.png"):
        np.testing.assert_allclose(
            np.asarray(images.open_image(Path(name)), float), np.asarray(upright), atol=4, err_msg=name
        )


def test_a_huge_picture_is_refused_from_its_header():
    Image.new("1", (12_000, 12_000)).save("huge.png")
    with pytest.raises(InputError, match="over the limit of 120,000,000 pixels"):
        images.open_image(Path("huge.png"))


@given(
    st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from("wxyz"), st.integers(0, 60)), min_size=1, max_size=60),
    st.integers(0, 99),
)
def test_a_split_is_compositional_or_says_why_not(rows, seed):
    labels, groups = [row[:2] for row in rows], [str(row[2]) for row in rows]
    try:
        splits = assign_splits(labels, [groups], seed, 0.3, 0.3)
    except InputError as error:
        assert "Add " in str(error)
        return
    train, val, test = (
        {label for label, own in zip(labels, splits, strict=True) if own == name} for name in ("train", "val", "test")
    )
    assert all({pair[kind] for pair in train} == {pair[kind] for pair in labels} for kind in (0, 1))
    assert val - train and test - train and val & train and test & train and val & test <= train
    assert len(set(zip(groups, splits, strict=True))) == len(set(groups))
    assert splits == assign_splits(labels, [groups], seed, 0.3, 0.3)


def test_why_no_split_exists():
    with pytest.raises(InputError, match="takes 3 of the 3 pairs"):
        assign_splits([("red", "a"), ("red", "b"), ("red", "c")] * 5, [], 0, 0.3, 0.3)


def test_split_keeps_copies_and_specimens_together_and_loses_nothing():
    rows = [(f"{a}{o}{n}.png", a, o, f"{a}{o}{n // 2}") for a in "abc" for o in "xyz" for n in range(8)]
    for number, row in enumerate(rows):
        support.picture(f"set/{row[0]}", number - 7 * (number % 8 == 7))  # each pair's last is a copy of its first
    original = support.write("set/labels.csv", "\n".join(["Image;Attr;Obj;Specimen", *map(";".join, rows)])).read_text()
    path, findings = protosweep.data_split("set", group="specimen")
    assert not findings.errors and not findings.warnings
    split_of = {one.image: one.split for one in read_dataset(path).examples}
    assert len({(row[3], split_of[row[0]]) for row in rows}) == 36
    assert Path("set/labels.before-split.csv").read_text() == original
    with pytest.raises(InputError, match="--force"):
        protosweep.data_split("set")
    assert not protosweep.data_split("set", seed=1, out="elsewhere")[1].errors


def test_class_layouts_agree_and_a_repeated_name_stays_two_classes(photos):
    listed = [(path.relative_to(photos).as_posix(), path.parent.name) for path in sorted(photos.glob("*/*"))]
    root = shutil.copytree(photos, Path("coop/images").absolute())
    support.write(root / "labels.csv", "\n".join(["image,label", *map(",".join, listed)]))
    assert [one[:3] for one in read_dataset(root).examples] == [one[:3] for one in read_dataset(photos).examples]
    assert (read_dataset(photos).carved_from, len(read_dataset(photos).by_split["val"])) == ("test", 3)
    number = {"frog": 0, "jay": 1, "red_fox": 10}
    rows = [[image, number[name], "frog" if name == "frog" else "crane"] for image, name in listed]
    support.write("coop/split_zhou_Mine.json", json.dumps({"train": [], "val": rows[::2], "test": rows[1::2]}))
    assert read_dataset(Path("coop")).class_names == {"0": "frog", "1": "crane", "10": "crane"}
    findings = protosweep.data_check("coop")
    assert not findings.errors and "2 classes are named 'crane'" in findings.warnings[0]


def test_all_of_eurosat_as_the_test_set_is_marked():
    rows = [f"{name}/{number}.jpg,{name}" for name in catalog.EUROSAT_NAMES for number in range(2700)]
    support.write("set/labels.csv", "\n".join(["image,label", *rows]))
    assert protosweep.data_check("set", labels_only=True).marks == [
        "not comparable with published eurosat figures: 27,000 test images, not 8,100"
    ]
    assert read_dataset(Path("set")).class_names["AnnualCrop"] == "Annual Crop Land"


@pytest.mark.parametrize(("subset", "first"), [("imagenet-a", "stingray"), ("imagenet-r", "goldfish")])
def test_imagenet_subsets_are_recognised_and_named(subset, first):
    support.write(
        "set/labels.csv", "\n".join(["image,label", *(f"{key}.jpg,{key}" for key in catalog.imagenet_classes(subset))])
    )
    dataset = read_dataset(Path("set"))
    assert (dataset.benchmarks, len(dataset.classes), next(iter(dataset.class_names.values()))) == (
        [subset],
        200,
        first,
    )
