"""The schema of a search space, and the packaged studies."""

from pathlib import Path

FOLDER = Path(__file__).parent


def studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.yaml"))}
