"""The search: one model of the runs decides which configuration is next, and which seed."""
