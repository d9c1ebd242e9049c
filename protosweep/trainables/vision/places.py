"""Where the name of a data set, a backbone or an LLM leads."""

import os
import re
from pathlib import Path

from protosweep.data import catalog
from protosweep.data.readers import data_kind
from protosweep.language.engines import split_name, with_origin
from protosweep.store import Store
from protosweep.system.hub import holds_model
from protosweep.trainables.core import Places


def find_data(places: Places, text: str) -> str:
    """A benchmark that is not here yet is where `data get` will put it."""
    is_a_benchmark = text in catalog.COMPOSITIONAL or text in catalog.CLASSIFICATION
    if is_a_benchmark and places.existing(text) == text:
        return str(places.home / "data" / text)
    return places.required(text)


def kind_of_data(data: str) -> str:
    """A benchmark is known by its name, as it may not be downloaded yet."""
    root = Path(data)
    if data and root.exists():
        return data_kind(root)
    return "classes" if root.name in catalog.CLASSIFICATION else "compositional"


def find_llm(places: Places, text: str) -> str:
    engine, name = split_name(text)
    located = text if engine == "openai" else text.removesuffix(name) + _find_model(places, name)
    return with_origin(located, places.endpoint, Store(places.home))


def find_backbone(places: Places, text: str) -> str:
    architecture_and_file = re.fullmatch(r"(open_clip:\w[\w.-]*/(?:[\w.-]+@)?)(.+)", text)
    if architecture_and_file and os.path.isfile(checkpoint := places.existing(architecture_and_file[2])):
        return architecture_and_file[1] + checkpoint
    name = text.partition(":")[2].removeprefix("local-dir:")
    return text.removesuffix(name) + _find_model(places, name)


def _find_model(places: Places, name: str) -> str:
    """A name on the hub stays one, unless a folder of that name really holds a model."""
    place = places.existing(name)
    return place if holds_model(Path(place)) or name.startswith((".", "~", "/")) else name
