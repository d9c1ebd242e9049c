"""open_clip imports in half the time without timm and transformers, and then builds only its own towers."""

raise ImportError("this test does without it")
