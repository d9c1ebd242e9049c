"""Data sets: readers, checks, splits, downloads and the demo's pictures."""
