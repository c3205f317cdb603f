"""The attempts that are under way, and the worker's side of their supervisors."""
