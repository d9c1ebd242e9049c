"""What earlier releases wrote to MLflow, so that their runs are taken over and not written a second time."""


def label_in_key(label: str) -> str:
    """A run's key hashes its label as format 1 wrote it."""
    return label.replace(" (tuned)", " (winner)")


def names_of_means(names: set[str]) -> set[str]:
    """With those that c4f96b5 gave them."""
    return names | {name.removeprefix("confirm/") for name in names}
