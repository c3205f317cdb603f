"""Reads a script: its bytes as text, and its text as a tree of statements and words."""
