"""Data sets."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from protosweep.api.common import Place, as_path
from protosweep.store import Store

if TYPE_CHECKING:
    from protosweep.data.check import Findings


def data_check(
    root: Place, *, labels_only: bool = False, class_level: int | None = None, home: Place | None = None
) -> "Findings":
    """Counts, and every problem at once."""
    from protosweep.data.check import check
    from protosweep.data.readers import read_dataset

    return check(read_dataset(as_path(root), class_level), Store(home), labels_only)


def data_split(
    root: Place,
    *,
    seed: int = 0,
    group: str | None = None,
    unseen: float = 0.3,
    held_out: float = 0.3,
    out: Place | None = None,
    force: bool = False,
    class_level: int | None = None,
    home: Place | None = None,
) -> tuple[Path, "Findings"]:
    """Add a `set` column. `unseen` is a share of the pairs, and `held_out` of each seen pair's or class's images."""
    from protosweep.data.split import split_dataset

    return split_dataset(
        as_path(root), Store(home), seed, group, unseen, held_out, as_path(out) if out else None, force, class_level
    )


def data_get(
    name: str,
    *,
    to: Place | None = None,
    archives: Sequence[Place] = (),
    mirror: str | None = None,
    any_size: bool = False,
    home: Place | None = None,
) -> tuple[Path, "Findings"]:
    """Download and lay out a benchmark, by default in the home, where specs can name it."""
    from protosweep.data.get import get_dataset

    return get_dataset(name, Store(home), as_path(to) if to else None, list(map(as_path, archives)), mirror, any_size)
