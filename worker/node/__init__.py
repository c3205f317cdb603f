"""What this machine has and may run: its GPUs, cores, reservations, users and identity."""
