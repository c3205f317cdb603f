"""Lets bash evaluate a script, and collects the commands that it would have launched."""
