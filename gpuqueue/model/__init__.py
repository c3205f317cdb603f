"""Plain values that every part shares. Nothing here talks to Redis, a GPU or a file."""
