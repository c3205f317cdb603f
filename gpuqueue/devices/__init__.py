"""Reads this machine's GPUs, and keeps track of who was promised what."""
