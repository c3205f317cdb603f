"""The process that runs on each GPU server."""
