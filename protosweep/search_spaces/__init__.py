"""The schema of a search space, and the packaged studies."""

from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent
QUIET = "-quiet"
# It was chosen by its spread between seeds on validation: see docs/results.md.
QUIET_RECIPE = {"schedule": "cosine", "keep": "last"}


def studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.yaml"))}


def quiet_studies() -> dict[str, Path]:
    """Each study that trains has a variant with the quiet recipe."""
    return {f"{name}{QUIET}": path for name, path in studies().items() if name.startswith("lgpro")}


def quiet_variant(content: dict[str, Any]) -> dict[str, Any]:
    return content | {"name": content["name"] + QUIET, "params": content.get("params", {}) | QUIET_RECIPE}
