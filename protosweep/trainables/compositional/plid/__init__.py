"""PLID: each pair is a distribution of an LLM's sentences, and each image one of views."""
