"""What earlier releases wrote to MLflow, so that their runs are taken over and not written a second time."""

import re

from protosweep.system.files import digest

# Format 1 did not note which texts were its own. For each: its tag, the tag of that note, and what it looked like.
OWN_TEXTS = [
    ("mlflow.runName", "protosweep.name", r"(?s).*, seed \d+"),
    (
        "mlflow.note.content",
        "protosweep.description",
        r"\[Open the report\S+ for the verdict\. \[This table\S+ has a row for each configuration\.",
    ),
]


def tags(stored: dict[str, str]) -> dict[str, str]:
    """Of a run or an experiment."""
    notes = {note: digest(stored[key]) for key, note, form in OWN_TEXTS if re.fullmatch(form, stored.get(key, ""))}
    return notes | stored


def label_in_key(label: str) -> str:
    """A run's key hashes its label as format 1 wrote it."""
    return label.replace(" (tuned)", " (winner)")


def names_of_means(names: set[str]) -> set[str]:
    """With those that c4f96b5 gave them."""
    return names | {name.removeprefix("confirm/") for name in names}
