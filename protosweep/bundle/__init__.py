"""A relocatable bundle of a sweep, a rerun from it, and its import into another home."""
