"""Lets other tools run their work as jobs. All of it reaches the queue through `client`."""
