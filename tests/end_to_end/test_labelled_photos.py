"""Folders of photos as people keep them, and learning from a few of each class."""

import csv
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import protosweep
from protosweep import InputError
from protosweep.data.images import open_image
from protosweep.data.readers import read_dataset
from protosweep.trainables.classification.shots import draw_shots
from tests import support


def pictures(*paths):
    for seed, path in enumerate(paths):
        support.picture(path, seed)


def classes(root, level=None):
    return list(read_dataset(Path(root), level).class_names.values())


def test_litter_is_no_class_and_no_picture():
    pictures("set/cat/0.png", "set/dog/0.png", "set/.ipynb_checkpoints/0.png", "set/__MACOSX/cat/0.png")
    support.write("set/cat/._0.png", "a resource fork")
    findings = protosweep.data_check("set")
    assert classes("set") == ["cat", "dog"] and not findings.errors and not findings.warnings


def test_splits_that_share_no_class_are_refused():
    pictures("set/train/cat/images/0.png", "set/train/dog/images/0.png", "set/val/images/0.png")
    assert "the train and val splits share no class" in " ".join(protosweep.data_check("set").errors)


def test_nested_folders_show_their_levels_and_one_is_picked():
    pictures(*(f"set/{branch}/0.png" for branch in ("Fruit/Apple/Gala", "Fruit/Apple/Fuji", "Fruit/Kiwi", "Veg/Leek")))
    (warning,) = protosweep.data_check("set").warnings
    assert "level 1 has 2" in warning and "level 3 has 4" in warning and "class_level" in warning
    assert classes("set", 3) == ["Fuji", "Gala", "Kiwi", "Leek"]
    assert not protosweep.data_check("set", class_level=2).warnings
    with pytest.raises(InputError, match="no level 4"):
        classes("set", 4)


@pytest.mark.parametrize("line", ["{}, {}, 0", "{} {}", "{}\t{}", '"{}";{}'])
def test_list_files_of_paths_and_ids(line):
    for split in ("train", "test"):
        paths = [f"{split}/Fruit/{name}/a photo.png" for name in ("Gala", "Kiwi")]
        for number, path in enumerate(paths):
            support.picture(f"set/{path}", len(split) + 9 * number)
        lines = [line.format(path, number) for number, path in enumerate(paths)]
        Path(f"set/{split}.txt").write_text("\r\n".join(lines) + "\r\n\r\n", encoding="utf-8-sig")
    assert read_dataset(Path("set")).class_names == {"0": "Gala", "1": "Kiwi"}
    assert not protosweep.data_check("set").errors


def test_files_that_cannot_be_read_are_counted_by_suffix():
    pictures("set/cat/0.png", "set/dog/0.png")
    Image.open("set/cat/0.png").rotate(90).save("set/dog/1.jfif")
    for name in ("bird/1.HEIC", "bird/2.HEIC", "cat/notes.txt"):
        support.write(f"set/{name}", "not a picture")
    findings = protosweep.data_check("set")
    assert len(read_dataset(Path("set")).examples) == 3
    assert any("2 .heic, 1 .txt" in mark and "no picture of bird" in mark for mark in findings.marks)


@pytest.mark.parametrize(("kind", "white"), [(np.uint16, 4095), (np.uint16, 65535), (np.uint16, 255), (np.float32, 1)])
def test_deep_pictures_are_as_bright_as_their_8_bit_copies(kind, white):
    levels = np.arange(256).reshape(16, 16)
    Image.fromarray((levels * white / 255).astype(kind)).save("deep.tif")
    assert np.abs(np.asarray(open_image(Path("deep.tif")))[..., 0] - levels).max() <= 1


def test_floats_beyond_1_are_refused():
    Image.fromarray(np.full((4, 4), 37.5, np.float32)).save("hot.tif")
    with pytest.raises(InputError, match="floats must be between 0 and 1"):
        open_image(Path("hot.tif"))


@pytest.mark.parametrize(("kind", "white", "said"), [(np.uint16, 4095, "12-bit"), (np.float32, 1, "floats")])
def test_the_check_says_how_deep_pictures_are_scaled(kind, white, said):
    for number, name in enumerate(["cat", "dog"]):
        Path("set", name).mkdir(parents=True)
        Image.fromarray((white * np.random.default_rng(number).random((16, 16))).astype(kind)).save(f"set/{name}/0.tif")
    findings = protosweep.data_check("set")
    assert said in " ".join(findings.errors + findings.warnings)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=40), st.integers(1, 5), st.integers(0, 99))
def test_shots_are_so_many_of_each_class_and_more_keep_the_fewer(labels, shots, seed):
    labels = np.array(labels)
    drawn = draw_shots(labels, shots, seed)
    assert np.bincount(labels[drawn]).tolist() == np.bincount(labels).clip(max=shots).tolist()
    assert set(drawn) <= set(draw_shots(labels, shots + 1, seed))


def test_arms_with_one_seed_see_the_same_photos(samples, store):
    def drawn(method, seed):
        return support.build(samples.classification(method, shots=2), store, seed=seed).inputs.drawn(seed)[0]

    assert drawn("coop", 0) == drawn("linear-probe", 0) == drawn("tip-adapter", 0) != drawn("coop", 1)
    assert all("train" in path.parts for path in drawn("coop", 0))


def test_a_folder_without_splits_is_told_how_to_get_them(photos, backbones):
    shutil.copytree(photos, "mine")
    spec = {"name": "mine", "method": "linear-probe", "params": {"data": "mine", "backbone": backbones["open_clip"]}}
    with pytest.raises(InputError, match="protosweep data split"):
        protosweep.run(spec)
    _, findings = protosweep.data_split("mine")
    assert min(findings.counts[split] for split in ("train", "val", "test")) >= 3
    assert "test/accuracy" in protosweep.run(spec, test=True).metrics


@pytest.mark.parametrize("holdout", [True, False])
def test_a_table_speaks_of_images_set_aside_only_if_they_were(photos, backbones, in_process, holdout):
    params = {"data": str(photos), "backbone": backbones["open_clip"], "holdout": holdout}
    result = protosweep.sweep({"name": "all", "method": "clip", "params": params, "compare": {"arms": {"clip": {}}}})
    assert ("set aside" in result.report.read_text()) == holdout


def test_tuned_few_shot_arms_report_their_mistakes_and_keep_photos_out_of_bundles(samples, in_process):
    arms = {name: {"method": name, "space": "default"} for name in ("linear-probe", "tip-adapter", "coop")}
    spec = samples.classification("coop") | {
        "compare": {"baseline": "clip", "seeds": 2, "arms": {"clip": {"method": "clip"}, **arms}},
        "search": {"trials": 2, "seeds": 1},
    }
    result = protosweep.sweep(spec)
    page = result.report.read_text()
    assert result.finished and "Confusion matrix of coop" in page and "data:image/jpeg" in page
    with open(result.report.with_name("predictions.csv"), encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["arm"] == "coop"]
    assert all(Path(spec["params"]["data"], row["image"]).parent.name == row["truth"] for row in rows)
    (summary,) = (row.summary for row in result.table.rows if row.cell.method == "coop")
    assert 100 * np.mean([row["truth"] == row["predicted"] for row in rows]) == pytest.approx(summary.mean)
    protosweep.export(spec["name"], "bundle.zip")
    with zipfile.ZipFile("bundle.zip") as bundle:
        contents = [bundle.read(name) for name in bundle.namelist()]
    assert not any(b"data:image/jpeg" in content or b"JFIF" in content for content in contents)
