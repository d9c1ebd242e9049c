"""The small data and models that the checks run on. Nothing is downloaded."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from protosweep.data.demo import PATTERNS, SHAPES, draw_demo_set, picture
from protosweep.selftests import tiny_models
from protosweep.system.files import read_json, write_json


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
        root = self.folder / "classes"
        for number, shape in enumerate(SHAPES[:3]):
            for index in range(5):
                path = root / shape / f"{index}.png"
                if not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    picture(PATTERNS[index % len(PATTERNS)], shape, 10 * number + index).save(path)
        return root

    def concepts(self) -> Path:
        path = self.folder / "concepts.json"
        write_json(path, {shape: [f"a {word} {shape}" for word in tiny_models.LLM_WORDS] for shape in SHAPES[:3]})
        return path

    def compositional(self, method: str, backbone: str = "open_clip", **params: Any) -> dict[str, Any]:
        """A spec with 36 training images, so that its last batch is short."""
        usual = {"text_source": "random", "n": 8, "k": 3, "epochs": 1, "batch_size": 16, "lr": 1e-3, "compile": False}
        places = {"data": str(self.pairs()), "backbone": self.model(backbone)}
        return {"name": "selftest", "method": method, "params": usual | places | params}

    def classification(self, method: str, backbone: str = "open_clip", **params: Any) -> dict[str, Any]:
        usual = {"views": 8, "confident": 0.5, "m": 6, "composites": 20}
        texts = dict.fromkeys(["concepts", "descriptions"], str(self.concepts()))
        places = {"data": str(self.classes()), "backbone": self.model(backbone)}
        return {"name": "selftest", "method": method, "params": usual | texts | places | params}
