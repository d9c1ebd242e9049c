"""Find a model's files: in a local folder, in the Hugging Face cache, or on the hub."""

from contextlib import suppress
from pathlib import Path

from protosweep.errors import InputError, NotFetchedError, first_line
from protosweep.progress import say

SUPPORT_FILES = ["*.json", "*.model", "*.txt", "*.jinja"]
# For each library, the kinds of weight file in the order of preference. Both load .bin files with weights_only.
WEIGHT_FILES = {
    "hf": ["model*.safetensors", "pytorch_model*.bin"],
    "open_clip": ["open_clip*.safetensors", "open_clip*.bin", "*.safetensors"],
}


def weight_files(folder: Path, library: str) -> list[Path]:
    return next((found for pattern in WEIGHT_FILES[library] if (found := sorted(folder.glob(pattern)))), [])


def model_files(folder: Path, library: str) -> list[Path]:
    """The files that decide what a model computes."""
    return weight_files(folder, library) + sorted(path for pattern in SUPPORT_FILES for path in folder.glob(pattern))


def _snapshot(name: str, library: str, local: bool) -> Path | None:
    from huggingface_hub import snapshot_download

    for pattern in WEIGHT_FILES[library]:
        folder = Path(snapshot_download(name, allow_patterns=[*SUPPORT_FILES, pattern], local_files_only=local))
        if weight_files(folder, library):
            return folder
    return None


def model_folder(name: str, download: bool = True, library: str = "hf") -> Path:
    folder = Path(name).expanduser()
    if folder.is_dir():
        if not weight_files(folder, library):
            raise InputError(f"the model folder {folder} holds no weights")
        return folder
    if folder.is_absolute() or name.startswith("."):
        raise InputError(f"the model folder {folder} does not exist")
    with suppress(OSError, ValueError):
        if cached := _snapshot(name, library, local=True):
            return cached
    if not download:
        raise NotFetchedError(f"the model '{name}' is not downloaded yet")
    say(f"Downloading {name}")
    try:
        fetched = _snapshot(name, library, local=False)
    except Exception as error:  # the hub's client raises errors of its own and of its HTTP library
        raise InputError(f"the model '{name}' is not available: {first_line(error)}") from None
    if fetched is None:
        raise InputError(f"the model '{name}' has no weights for {library}")
    return fetched
