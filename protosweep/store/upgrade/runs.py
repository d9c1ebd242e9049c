"""A run's own files."""

from typing import Any

INTERRUPTED_BEFORE_FORMAT_3 = "interrupted: the same command resumes it"


def record(fields: dict[str, Any]) -> dict[str, Any]:
    """An interrupted run was a failed one with a special error."""
    if fields.get("error") != INTERRUPTED_BEFORE_FORMAT_3:
        return fields
    return fields | {"state": "done" if fields["state"] == "done" else "interrupted", "error": None}


def history_in_checkpoint(header: Any) -> list[dict[str, float]] | None:
    """Format 1 kept the whole history there, in place of its length."""
    return header if isinstance(header, list) else None
