"""Compositional zero-shot learning: one evaluator, one trainer, and a file or folder for each method."""
