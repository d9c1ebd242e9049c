"""Find a model's files: in a local folder, in the Hugging Face cache, or on the hub."""

from fnmatch import fnmatch
from pathlib import Path

from safetensors import SafetensorError, safe_open

from protosweep.errors import InputError, NotFetchedError, first_line
from protosweep.system.progress import say

SUPPORT_FILES = ["*.json", "*.model", "*.txt", "*.jinja"]
# For each library, the kinds of weight file in the order of preference. Both load .bin files with weights_only.
WEIGHT_FILES = {
    "hf": ["model*.safetensors", "pytorch_model*.bin"],
    "open_clip": ["open_clip*.safetensors", "open_clip*.bin", "*.safetensors"],
}
# A tokenizer needs one of these. With none, transformers makes up a vocabulary of two tokens, and does not say so.
VOCABULARY_FILES = ["tokenizer.json", "tekken.json", "*.model", "vocab.*"]
# By default transformers downloads compiled kernels for a model's layers, and runs them in place of torch's.
NO_CODE_FROM_THE_HUB = {"trust_remote_code": False, "use_kernels": False}


def _is_for_open_clip(path: Path) -> bool:
    """One repository often holds a model for several libraries, under names that do not tell them apart."""
    try:
        with safe_open(path, "numpy") as file:
            names = file.keys()
    except SafetensorError:
        return False
    has_both_towers = any(name.endswith("logit_scale") for name in names)
    return has_both_towers and not any(name.startswith("vision_model.") for name in names)


def _weights_matching(folder: Path, pattern: str) -> list[Path]:
    found = sorted(folder.glob(pattern))
    if pattern == "*.safetensors":
        return [path for path in found if _is_for_open_clip(path)]
    return found


def _weight_pattern(folder: Path, library: str) -> str | None:
    return next((pattern for pattern in WEIGHT_FILES[library] if _weights_matching(folder, pattern)), None)


def weight_files(folder: Path, library: str) -> list[Path]:
    pattern = _weight_pattern(folder, library)
    return _weights_matching(folder, pattern) if pattern else []


def support_files(folder: Path) -> list[Path]:
    return sorted(path for pattern in SUPPORT_FILES for path in folder.glob(pattern))


def _missing_part(folder: Path, library: str) -> str | None:
    if not weight_files(folder, library):
        return "weights for open_clip" if library == "open_clip" else "weights"
    if library == "open_clip":
        return None
    if not (folder / "config.json").exists():
        return "config.json"
    if not any(any(folder.glob(pattern)) for pattern in VOCABULARY_FILES):
        return "tokenizer"
    return None


def holds_model(folder: Path) -> bool:
    """Whether a folder that has a hub model's name is meant in its place, and is not, say, that model's results."""
    return any((folder / name).exists() for name in ("config.json", "open_clip_config.json"))


def model_folder(name: str, download: bool = True, library: str = "hf") -> Path:
    """The folder of a whole model. `name` is a folder, or a name on the hub."""
    folder = Path(name).expanduser()
    written_as_path = folder.is_absolute() or name.startswith(".")
    if folder.is_dir() and (written_as_path or holds_model(folder)):
        if missing := _missing_part(folder, library):
            raise InputError(f"the model folder {folder} holds no {missing}")
        return folder
    if written_as_path:
        raise InputError(f"the model folder {folder} does not exist")

    cached = _cached_folder(name)
    usable = cached if cached and not _missing_part(cached, library) else None
    if usable and (not download or _is_whole(name, usable, library)):
        return usable
    if not download:
        raise NotFetchedError(f"the model '{name}' is not downloaded yet")
    if not usable:
        say(f"Downloading {name}")
    try:
        folder = _download(name, library, cached)
    except Exception as error:  # the hub's client raises errors of its own and of its HTTP library
        if usable:
            return usable
        raise InputError(_why_unavailable(name, error)) from None
    if missing := _missing_part(folder, library):
        raise InputError(f"the model '{name}' has no {missing} in {folder}, and the hub gave none")
    return folder


def _cached_folder(name: str) -> Path | None:
    """Where the cache holds any part of the model."""
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, ignore_patterns="*", local_files_only=True))
    except (OSError, ValueError):
        return None


def _is_whole(name: str, folder: Path, library: str) -> bool:
    """Another program may have cached only the files that it needed, so only the hub's own listing can tell."""
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    try:
        listed = [file.path for file in get_cached_repo_tree(name)]
    except CachedRepoTreeNotFoundError:
        return False
    patterns = [*SUPPORT_FILES, str(_weight_pattern(folder, library))]
    return all((folder / path).exists() for path in listed if any(fnmatch(path, pattern) for pattern in patterns))


def _download(name: str, library: str, cached: Path | None) -> Path:
    from huggingface_hub import snapshot_download

    patterns, revision = WEIGHT_FILES[library], None
    if cached and (held := _weight_pattern(cached, library)):
        # Runs may have used these very weights, so complete their revision and fetch no others.
        patterns, revision = [held], cached.name
    for pattern in patterns:
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=[*SUPPORT_FILES, pattern]))
        if weight_files(folder, library):
            break
    return folder


def _why_unavailable(name: str, error: Exception) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403):
        return (
            f"the hub refused the model '{name}' ({status}). If the name is right, the model is gated or private: "
            f"accept its terms at https://huggingface.co/{name}, and set HF_TOKEN on every node"
        )
    return f"the model '{name}' is not available: {first_line(error)}"
