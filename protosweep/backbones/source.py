"""What a backbone's name means, which files it stands for, and their fingerprint."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from protosweep.backbones.fingerprint import covered_files
from protosweep.backbones.upgrade import earlier_file_sets
from protosweep.errors import InputError, NotFetchedError, first_line, listing, unknown
from protosweep.store import Store
from protosweep.system.files import digest, read_json, read_user_json
from protosweep.system.hub import model_folder, weight_files

FORMS = "hf:NAME_OR_FOLDER, open_clip:ARCHITECTURE/TAG, open_clip:hf-hub:NAME or open_clip:FOLDER"


@dataclass(frozen=True)
class Source:
    """`path` is a model folder, or a checkpoint for `architecture`, or None for random weights."""

    library: str
    path: Path | None
    architecture: str = ""
    tag: str = ""

    def fingerprints(self, store: Store) -> list[str]:
        """Every fingerprint that stands for this model, with the one for new runs first.

        Each covers the weights and the configuration, and so the activation.
        """
        if self.path is None:
            contents = ["random"]
        elif self.path.is_dir():
            covered = covered_files(self.path, self.library)
            contents = [store.content_digest(self.path, files) for files in earlier_file_sets(self.path, covered)]
        else:
            contents = [store.content_digest(self.path)]
        return [digest([self.library, self.architecture, self.tag, content]) for content in contents]

    def fingerprint(self, store: Store, preferred: str | None = None) -> str:
        """The fingerprint in this home: one that its runs already have, so that their ids stay the same."""
        candidates = self.fingerprints(store)
        if len(candidates) == 1:
            return candidates[0]

        def choose() -> str:
            records = filter(None, map(store.record, store.run_ids()))
            used = {preferred, *(record.inputs.get("backbone") for record in records)}
            return next((candidate for candidate in candidates if candidate in used), candidates[0])

        return store.chosen(["fingerprint", candidates[0]], choose)

    @functools.cached_property
    def is_siglip2(self) -> bool:
        """SigLIP2 has SigLIP's architecture, and is known by its tokenizer, which is Gemma's."""
        if self.architecture or self.path is None:
            return "SigLIP2" in self.architecture
        config = read_json(self.path / "tokenizer_config.json") or {}
        return str(config.get("tokenizer_class")).startswith(("Gemma", "Siglip2"))

    def spelled(self, text: str) -> str:
        """SigLIP2 was trained on lower case, and its tokenizer in transformers does not see to that."""
        return text.lower() if self.library == "hf" and self.is_siglip2 else text


def locate(name: str, download: bool = True) -> Source:
    library, _, rest = name.partition(":")
    if library not in ("hf", "open_clip") or not rest:
        raise InputError(f"backbone '{name}' must have the form {FORMS}")
    if library == "hf":
        folder = model_folder(rest, download)
        kind = read_user_json(folder / "config.json").get("model_type")
        if kind not in ("clip", "siglip"):
            raise InputError(
                f"backbone '{name}' is a {kind} model: transformers' CLIP, SigLIP and SigLIP2 are supported, "
                "the last at a fixed resolution and not as NaFlex"
            )
        return Source(library, folder)
    if rest.startswith(("hf-hub:", "local-dir:", "/", "~", ".")):
        folder = model_folder(rest.removeprefix("hf-hub:").removeprefix("local-dir:"), download, library)
        if "trust_remote_code" in str(read_user_json(folder / "open_clip_config.json")):
            raise InputError(f"backbone '{name}' asks to run code of its own, which protosweep never does")
        return Source(library, folder)
    return _locate_architecture(*rest.partition("/")[::2], download)


def _preprocessing(release: dict[str, Any]) -> str:
    return repr([release.get(key) for key in ("mean", "std", "interpolation", "resize_mode")])


def _release_like_all(architecture: str, checkpoint: str) -> str:
    """A checkpoint does not say which activation and preprocessing it needs, unless every release has the same."""
    import open_clip

    tags = open_clip.list_pretrained_tags_by_model(architecture) if checkpoint else []
    releases = [open_clip.get_pretrained_cfg(architecture, tag) for tag in tags]
    if len({(release.get("quick_gelu", False), _preprocessing(release)) for release in releases}) > 1:
        raise InputError(
            f"the releases of {architecture} differ in activation or preprocessing. Name the one that your checkpoint "
            f"was trained like, as in open_clip:{architecture}/{tags[-1]}@{checkpoint}. They are {listing(tags, 20)}"
        )
    return tags[0] if tags else ""


def _locate_architecture(architecture: str, tag: str, download: bool) -> Source:
    import open_clip

    config = open_clip.get_model_config(architecture)
    if config is None:
        raise InputError(unknown("open_clip architecture", architecture, open_clip.list_models()))
    if tag == "random":
        return Source("open_clip", None, architecture)
    tag, at, checkpoint = tag.partition("@") if not Path(tag).expanduser().is_file() else ("", "@", tag)
    if at and not Path(checkpoint).expanduser().is_file():
        raise InputError(f"the checkpoint {checkpoint} does not exist")
    tag = tag or _release_like_all(architecture, checkpoint)
    if at and not tag:
        return Source("open_clip", Path(checkpoint).expanduser().resolve(), architecture)
    release = open_clip.get_pretrained_cfg(architecture, tag)
    if not release:
        tags = [*open_clip.list_pretrained_tags_by_model(architecture), "random"]
        raise InputError(unknown(f"weights for {architecture}", tag, tags))
    if release.get("quick_gelu", False) != config.get("quick_gelu", False):
        right = f"{architecture}-quickgelu" if release.get("quick_gelu") else architecture.removesuffix("-quickgelu")
        raise InputError(f"the '{tag}' weights were trained with another activation: use open_clip:{right}/{tag}")
    if at:
        # OpenAI's preprocessing is the default, so then the tag changes nothing, and stays out of the fingerprint.
        is_default = _preprocessing(release) == _preprocessing(open_clip.get_pretrained_cfg("ViT-B-16", "openai"))
        return Source("open_clip", Path(checkpoint).expanduser().resolve(), architecture, "" if is_default else tag)
    if release.get("hf_hub", "").endswith("/"):
        folder = model_folder(release["hf_hub"].rstrip("/"), download, "open_clip")
        return Source("open_clip", weight_files(folder, "open_clip")[0], architecture, tag)
    if not download:
        raise NotFetchedError(f"the weights {architecture}/{tag} may need a download")
    try:
        return Source("open_clip", Path(open_clip.download_pretrained(release)), architecture, tag)
    except (OSError, RuntimeError) as error:
        raise InputError(f"the weights {architecture}/{tag} are not available: {first_line(error)}") from None
