"""Compositional zero-shot learning: LGPro, ClusPro and their baselines."""
