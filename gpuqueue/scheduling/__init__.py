"""Pure decisions: no Redis, NVML or clock."""
