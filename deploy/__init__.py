"""The files that run gpuqueue under systemd, and the code that installs them."""
