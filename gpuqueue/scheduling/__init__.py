"""Decides which jobs start where. Nothing here uses Redis, NVML or the clock.

`placement.decide` takes a `Snapshot` and returns the starts. It takes jobs in the sequence of `order`, and places each
on a `Board`, where `fit` filters the GPUs and `ranking` scores them. `backfill` reserves GPUs for jobs that would
starve, as far as `wide_jobs` lets it; `short_gpus` keeps some for short jobs; and `preemption` stops resumable jobs for
others, which `victims` chooses. `reasons`, `room` and `forecast` explain the result to users, with the ends that
`run_times` expects.

A kind is a set of jobs whose commands are alike enough to share a memory estimate. A probe is a job that runs to
measure its kind. A claim is the memory that a job holds or is promised on one GPU, and room is the memory that no claim
or outside process has taken.
"""
