"""The tools that work on one machine and need no Redis."""
