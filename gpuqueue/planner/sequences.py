"""Finds the jobs that bash would run one after another. Their use of files is checked against that order."""

from collections import Counter
from collections.abc import Hashable, Sequence

from gpuqueue.planner.commands import Draft, FrameKind


def key_of(job: Draft, evaluation: int, sweep_place: tuple[int, int]) -> Hashable:
    """Return what the jobs of one sequence have in common.

    Each task of an array, each group under `&` and each combination of a sweep is a sequence of its own. `sweep_place`
    says which of how many jobs this is that its line was swept into.
    """
    last_group = max((n for n, frame in enumerate(job.frames, 1) if frame.kind is FrameKind.BACKGROUND), default=0)
    return evaluation, job.frames[:last_group], sweep_place


def numbers(jobs: Sequence[Draft], keys: Sequence[Hashable], parallel: bool) -> list[int]:
    """Return each job's sequence, or 0 if there is nothing to check it against."""
    checked = [None if job.options.get("parallel", parallel) else key for job, key in zip(jobs, keys, strict=True)]
    shared = [key for key, count in Counter(checked).items() if count > 1 and key is not None]
    by_key = {key: number for number, key in enumerate(shared, 1)}
    return [by_key.get(key, 0) for key in checked]
