"""Replays weeks of a cluster's jobs on a simulated clock, placed and judged by gpuqueue's own code."""
