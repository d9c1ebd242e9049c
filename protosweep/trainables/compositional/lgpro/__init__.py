"""LGPro: three paths, with prototypes that are anchored to an LLM's descriptions."""
