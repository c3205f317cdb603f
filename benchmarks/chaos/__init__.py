"""Strikes a busy cluster with random faults, and checks the jobs' own records.

docs/reference/measurements.md has the method.
"""
