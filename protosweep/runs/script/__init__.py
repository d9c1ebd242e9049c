"""Methods that are command lines."""
