"""Loading a user's own code."""
