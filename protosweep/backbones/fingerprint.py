"""The fingerprint of a model's folder, which must not depend on what else happens to lie in it."""

import itertools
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


def file_sets(folder: Path, library: str) -> list[list[Path]]:
    """The sets of files that a fingerprint of this model may cover.

    The first is the one for new runs: the weights, the configuration and the tokenizer. The others are what
    stored runs may have been given: with unrelated files, or with only some spellings of the vocabulary.
    """
    configuration, tokenizer, unrelated = [], [], []
    for path in support_files(folder):
        if any(fnmatch(path.name, pattern) for pattern in CONFIGURATION_FILES):
            configuration.append(path)
        elif path.name in TOKENIZER_FILES:
            tokenizer.append(path)
        else:
            unrelated.append(path)
    always = weight_files(folder, library) + configuration
    found = []
    for count in range(len(tokenizer), -1, -1):
        for part in itertools.combinations(tokenizer, count):
            found.append([*always, *part])
            if unrelated:
                found.append([*always, *part, *unrelated])
    return found
