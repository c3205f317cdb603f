"""The web page, its API and the metrics."""
