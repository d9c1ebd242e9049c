"""The methods, and the runner that drives them with or without Ray."""
