"""A user's own code: importing it, a script's files and arguments, and the process that either runs in."""
