"""Keys, and the seals that they put on jobs."""
