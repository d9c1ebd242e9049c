"""A script's metrics, from its output and its files."""
