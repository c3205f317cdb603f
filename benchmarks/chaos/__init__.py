"""Strikes a busy cluster with random faults, and checks the jobs' own records. docs/faults.md has the method."""
