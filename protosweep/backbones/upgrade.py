"""The files that format 1 may have covered with a model's fingerprint: whatever lay in its folder."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from protosweep.backbones.fingerprint import TOKENIZER_FILES
from protosweep.system.hub import support_files


def earlier_file_sets(folder: Path, covered: list[Path]) -> Iterator[list[Path]]:
    """First the files that are `covered` today. Then with unrelated ones, or fewer spellings of the vocabulary."""
    tokenizer = [path for path in covered if path.name in TOKENIZER_FILES]
    always = [path for path in covered if path not in tokenizer]
    unrelated = [path for path in support_files(folder) if path not in covered]
    for count in range(len(tokenizer), -1, -1):
        for part in itertools.combinations(tokenizer, count):
            yield [*always, *part]
            if unrelated:
                yield [*always, *part, *unrelated]
