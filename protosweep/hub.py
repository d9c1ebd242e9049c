"""Find a model's files: in a local folder, in the Hugging Face cache, or on the hub."""

from pathlib import Path

from protosweep.errors import InputError, NotFetchedError, first_line
from protosweep.progress import say

SUPPORT_FILES = ["*.json", "*.model", "*.txt", "*.jinja"]
WEIGHT_FILES = [["model*.safetensors", "open_clip_model.safetensors"], ["*pytorch_model*.bin"]]


def weight_files(folder: Path) -> list[Path]:
    for patterns in WEIGHT_FILES:
        if found := sorted(path for pattern in patterns for path in folder.glob(pattern)):
            return found
    return []


def model_files(folder: Path) -> list[Path]:
    """The files that decide what a model computes."""
    return weight_files(folder) + sorted(path for pattern in SUPPORT_FILES for path in folder.glob(pattern))


def model_folder(name: str, download: bool = True) -> Path:
    folder = Path(name).expanduser()
    if folder.is_dir():
        if not weight_files(folder):
            raise InputError(f"the model folder {folder} holds no weights")
        return folder
    if folder.is_absolute() or name.startswith("."):
        raise InputError(f"the model folder {folder} does not exist")

    from huggingface_hub import snapshot_download

    try:
        for patterns in WEIGHT_FILES:
            folder = Path(snapshot_download(name, allow_patterns=SUPPORT_FILES + patterns, local_files_only=True))
            if weight_files(folder):
                return folder
    except (OSError, ValueError):
        pass
    if not download:
        raise NotFetchedError(f"the model '{name}' is not downloaded yet")
    say(f"Downloading {name}")
    try:
        for patterns in WEIGHT_FILES:
            folder = Path(snapshot_download(name, allow_patterns=SUPPORT_FILES + patterns))
            if weight_files(folder):
                return folder
    except Exception as error:  # the hub's client raises errors of its own and of its HTTP library
        raise InputError(f"the model '{name}' is not available: {first_line(error)}") from None
    raise InputError(f"the model '{name}' has no PyTorch weights")
