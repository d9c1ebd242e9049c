"""A run's own copy of the project, and the record of what it read there."""
