"""What every method shares: settings, inputs, the registry, the runner and the workspace."""
