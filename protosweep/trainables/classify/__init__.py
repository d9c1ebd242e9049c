"""Zero-shot classification: CGBC and its baselines."""
