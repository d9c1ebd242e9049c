"""A relocatable bundle of a sweep, and a rerun from it."""

FORMAT = 1
DATA_KEYS = ("data", "test_data")
