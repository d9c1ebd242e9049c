"""The fingerprint of a model's folder, which must not depend on what else happens to lie in it."""

from fnmatch import fnmatch
from pathlib import Path

from protosweep.system.hub import support_files, weight_files

CONFIGURATION_FILES = [
    "config.json",
    "open_clip_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer_config.json",
    "added_tokens.json",
    "*.index.json",
]
# Repositories spell one vocabulary in several of these, and a cache that another program filled may hold only some.
TOKENIZER_FILES = [
    "tokenizer.json",
    "tokenizer.model",
    "spiece.model",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "special_tokens_map.json",
]


def covered_files(folder: Path, library: str) -> list[Path]:
    """The weights, the configuration and the tokenizer."""
    patterns = CONFIGURATION_FILES + TOKENIZER_FILES
    others = [path for path in support_files(folder) if any(fnmatch(path.name, pattern) for pattern in patterns)]
    return weight_files(folder, library) + others
