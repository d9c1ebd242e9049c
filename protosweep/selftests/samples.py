"""The small data and models that the checks run on. Nothing is downloaded."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from protosweep.data.demo import PATTERNS, SHAPES, draw_demo_set, picture
from protosweep.selftests import tiny_models
from protosweep.system.files import read_json, write_json


def _draw_once(path: Path, shape: str, seed: int) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        picture(PATTERNS[seed % 10 % len(PATTERNS)], shape, seed).save(path)


def _class_folders(root: Path, indices: range) -> Path:
    for (number, shape), index in itertools.product(enumerate(SHAPES[:3]), indices):
        _draw_once(root / shape / f"{index}.png", shape, 10 * number + index)
    return root


@dataclass(frozen=True)
class Samples:
    """Each is made in `folder` when it is first asked for."""

    folder: Path

    def model(self, name: str) -> str:
        marker = self.folder / "models" / f"{name}.json"
        if not marker.exists():
            marker.parent.mkdir(parents=True, exist_ok=True)
            build = tiny_models.llm if name == "llm" else tiny_models.BUILDERS[name]
            write_json(marker, build(marker.with_suffix("")))
        return read_json(marker)

    def pairs(self) -> Path:
        return draw_demo_set(self.folder / "pairs", {"train": 3, "val": 1, "test": 1})

    def classes(self) -> Path:
        return _class_folders(self.folder / "classes", range(5))

    def split_classes(self) -> Path:
        for split, indices in (("train", range(4)), ("val", range(4, 6)), ("test", range(6, 8))):
            _class_folders(self.folder / "split-classes" / split, indices)
        return self.folder / "split-classes"

    def generated_views(self) -> Path:
        root = self.folder / "generated"
        for shape, index, view in itertools.product(SHAPES[:3], range(5), range(2)):
            _draw_once(root / shape / str(index) / f"{view}.png", shape, 1000 + 2 * index + view)
        return root

    def pair_sentences(self) -> Path:
        path = self.folder / "sentences.json"
        pairs = [f"{pattern} {shape}" for pattern in PATTERNS for shape in SHAPES]
        write_json(path, {"pair": {pair: [f"a {word} {pair}" for word in tiny_models.LLM_WORDS] for pair in pairs}})
        return path

    def concepts(self) -> Path:
        path = self.folder / "concepts.json"
        write_json(path, {shape: [f"a {word} {shape}" for word in tiny_models.LLM_WORDS] for shape in SHAPES[:3]})
        return path

    def compositional(self, method: str, backbone: str = "open_clip", **params: Any) -> dict[str, Any]:
        """A spec with 36 training images, so that its last batch is short."""
        usual: dict[str, Any] = {
            "text_source": "random",
            "n": 8,
            "k": 3,
            "epochs": 1,
            "batch_size": 16,
            "lr": 1e-3,
            "compile": False,
        }
        if method == "cams":
            usual |= {"blocks": 2, "latents": 4}
        if method == "gipcol":
            usual |= {"hidden": 16}
        if method == "plid":
            usual |= {"descriptions": str(self.pair_sentences()), "m": 3, "views": 3}
        places = {"data": str(self.pairs()), "backbone": self.model(backbone)}
        return {"name": "selftest", "method": method, "params": usual | places | params}

    def classification(self, method: str, backbone: str = "open_clip", **params: Any) -> dict[str, Any]:
        usual = {"views": 8, "confident": 0.5, "m": 6, "composites": 20}
        texts = dict.fromkeys(["concepts", "descriptions"], str(self.concepts()))
        places = {"data": str(self.classes()), "backbone": self.model(backbone)}
        if method == "difftpt":
            places["generated"] = str(self.generated_views())
            usual["lr"] = 1e-3  # its four steps would magnify the rounding that the checks measure
        if method in ("linear-probe", "tip-adapter", "coop"):
            places["data"] = str(self.split_classes())
            usual |= {"shots": 3, "train_views": 2, "epochs": 2, "batch_size": 4}
        return {"name": "selftest", "method": method, "params": usual | texts | places | params}
