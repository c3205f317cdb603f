"""What this machine has and may run: its GPUs, cores, reservations and users."""
