"""The release's number. It has a module of its own so that any layer can import it without the public API."""

__version__ = "0.3.0"
