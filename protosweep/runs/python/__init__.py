"""Methods that are functions or classes."""
