"""What the worker tells Redis and hears from it."""
