"""What a backbone's name means, which files it stands for, and their fingerprint."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from protosweep.errors import InputError, NotFetchedError, first_line, unknown
from protosweep.files import digest, read_user_json
from protosweep.hub import model_files, model_folder, weight_files
from protosweep.store import Store

if TYPE_CHECKING:
    from protosweep.backbones.base import Backbone

FORMS = "hf:NAME_OR_FOLDER, open_clip:ARCHITECTURE/TAG, open_clip:hf-hub:NAME or open_clip:FOLDER"


@dataclass(frozen=True)
class Source:
    """`path` is a model folder, or a checkpoint for `architecture`, or None for random weights."""

    library: str
    path: Path | None
    architecture: str = ""
    tag: str = ""

    def fingerprint(self, store: Store) -> str:
        """Covers the weights and the configuration, and so the activation."""
        files = model_files(self.path, self.library) if self.path and self.path.is_dir() else None
        content = store.content_digest(self.path, files) if self.path else "random"
        return digest([self.library, self.architecture, self.tag, content])


def locate(name: str, download: bool = True) -> Source:
    library, _, rest = name.partition(":")
    if library not in ("hf", "open_clip") or not rest:
        raise InputError(f"backbone '{name}' must have the form {FORMS}")
    if library == "hf":
        folder = model_folder(rest, download)
        kind = read_user_json(folder / "config.json").get("model_type")
        if kind not in ("clip", "siglip"):
            raise InputError(f"backbone '{name}' is a {kind} model: transformers' CLIP and SigLIP are supported")
        return Source(library, folder)
    if rest.startswith(("hf-hub:", "local-dir:", "/", "~", ".")):
        folder = model_folder(rest.removeprefix("hf-hub:").removeprefix("local-dir:"), download, library)
        if "trust_remote_code" in str(read_user_json(folder / "open_clip_config.json")):
            raise InputError(f"backbone '{name}' asks to run code of its own, which protosweep never does")
        return Source(library, folder)
    return _locate_architecture(*rest.partition("/")[::2], download)


def _locate_architecture(architecture: str, tag: str, download: bool) -> Source:
    import open_clip

    config = open_clip.get_model_config(architecture)
    if config is None:
        raise InputError(unknown("open_clip architecture", architecture, open_clip.list_models()))
    if tag == "random":
        return Source("open_clip", None, architecture)
    if Path(tag).expanduser().is_file():
        return Source("open_clip", Path(tag).expanduser().resolve(), architecture)
    release = open_clip.get_pretrained_cfg(architecture, tag)
    if not release:
        tags = [*open_clip.list_pretrained_tags_by_model(architecture), "random"]
        raise InputError(unknown(f"weights for {architecture}", tag, tags))
    if release.get("quick_gelu", False) != config.get("quick_gelu", False):
        right = f"{architecture}-quickgelu" if release.get("quick_gelu") else architecture.removesuffix("-quickgelu")
        raise InputError(f"the '{tag}' weights were trained with another activation: use open_clip:{right}/{tag}")
    if release.get("hf_hub", "").endswith("/"):
        folder = model_folder(release["hf_hub"].rstrip("/"), download, "open_clip")
        return Source("open_clip", weight_files(folder, "open_clip")[0], architecture, tag)
    if not download:
        raise NotFetchedError(f"the weights {architecture}/{tag} may need a download")
    try:
        return Source("open_clip", Path(open_clip.download_pretrained(release)), architecture, tag)
    except (OSError, RuntimeError) as error:
        raise InputError(f"the weights {architecture}/{tag} are not available: {first_line(error)}") from None


@functools.lru_cache(maxsize=1)
def load(source: Source, device: str = "cpu", half: bool = False, fingerprint: str = "") -> "Backbone":
    """The frozen model. A reused worker keeps it between trials, until `fingerprint` changes."""
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        backbone: Backbone
        if source.library == "hf":
            from protosweep.backbones.huggingface import HuggingFaceBackbone

            backbone = HuggingFaceBackbone(source)
        else:
            from protosweep.backbones.openclip import OpenClipBackbone

            backbone = OpenClipBackbone(source)
    return backbone.frozen(device, half)
