"""MLflow: the mirror of the store, logged models, and other people's experiments."""
