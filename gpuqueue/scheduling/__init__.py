"""Decides which jobs start where. Nothing here uses Redis, NVML or the clock."""
