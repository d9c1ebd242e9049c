"""Optuna: the sampler, and the journal of a search."""
