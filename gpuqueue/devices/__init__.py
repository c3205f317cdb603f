"""This machine's GPUs: reading them, and keeping track of who was promised what."""
