"""A relocatable bundle of a sweep, and a rerun from it."""

FORMAT = 1
