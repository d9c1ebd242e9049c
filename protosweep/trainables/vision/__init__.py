"""What both families of built-in methods share: data, a backbone and an LLM."""
