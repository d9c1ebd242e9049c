"""What earlier releases wrote to MLflow, so that their runs are taken over and not written a second time."""

from collections.abc import Collection, Mapping

from protosweep.system.files import digest


def label_in_key(label: str) -> str:
    """A run's key hashes its label as format 1 wrote it."""
    return label.replace(" (tuned)", " (winner)")


def names_of_means(names: set[str]) -> set[str]:
    """With those that c4f96b5 gave them."""
    return names | {name.removeprefix("confirm/") for name in names}


def host_of_the_report(keys: Collection[str]) -> str:
    """The configuration that was run first."""
    return next((key for key in keys if key.startswith("search")), next(iter(keys)))


def written_digests(tags: Mapping[str, str]) -> dict[str, str]:
    """Only two texts had a digest of what was written. The other tags are ours if they can be."""
    ours = [key for key in ("kind", "state", "place", "front", "marks", "error", "arm") if key in tags]
    if tags.get("choice", "").startswith(("chosen", "best so far", "tied with", "baseline")):
        ours.append("choice")
    if "reason" in tags and (tags.get("state") != "done" or "no further seed" in tags["reason"]):
        ours.append("reason")
    marks = {"mlflow.note.content": "protosweep.description", "mlflow.runName": "protosweep.name"}
    return {key: digest(tags[key]) for key in ours} | {key: tags[mark] for key, mark in marks.items() if mark in tags}
