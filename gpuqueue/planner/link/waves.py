"""Splits rounds into waves, where they may not all run side by side. Each wave waits for the one before."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence

from gpuqueue.planner import paths
from gpuqueue.planner.commands import Draft
from gpuqueue.planner.link.containers import named_outputs
from gpuqueue.planner.link.rounds import Section


class Waves:
    def __init__(self, jobs: Mapping[int, Draft], after_barrier: Collection[int], unseen: Collection[int]) -> None:
        """`after_barrier` has the first launch below each barrier, and `unseen` those whose files nobody can check."""
        self.jobs = jobs
        self.after_barrier = after_barrier
        self.unseen = unseen
        self.has_split_unseen = False

    def of(self, rounds: Sequence[Section]) -> Iterator[Sequence[Section]]:
        for wave in self._split_at_barriers(rounds) if self.after_barrier else [rounds]:
            if self.unseen and any(index in self.unseen for each in wave for index in each.jobs()):
                yield from self._split_by_outputs(wave)
            else:
                yield wave

    def _split_at_barriers(self, rounds: Sequence[Section]) -> Iterator[Sequence[Section]]:
        """End a wave with each round that has a barrier between its own launches, as in `a; wait; b`."""
        start = 0
        for end, each in enumerate(rounds, 1):
            later_jobs = itertools.islice(each.jobs(), 1, None)
            if end == len(rounds) or any(index in self.after_barrier for index in later_jobs):
                yield rounds[start:end]
                start = end

    def _split_by_outputs(self, rounds: Sequence[Section]) -> Iterator[Sequence[Section]]:
        """Keep rounds in one wave only while each names outputs, and none names what another writes."""
        wave: list[Section] = []
        written: set[str] = set()
        folders: set[str] = set()  # those above the written paths
        for each in rounds:
            outputs = self._outputs(each)
            parents = {folder for path in outputs for folder in paths.parents(path)}
            overlaps = outputs & written or outputs & folders or parents & written
            if wave and (overlaps or not outputs or not written):
                self.has_split_unseen = True
                yield wave
                wave, written, folders = [], set(), set()
            wave.append(each)
            written |= outputs
            folders |= parents
        yield wave

    def _outputs(self, section: Section) -> set[str]:
        """Return what the round's unseen launches are told to write, or all its launches if none is unseen."""
        indexes = [index for index in section.jobs() if index in self.unseen] or section.jobs()
        outputs = ((index, path) for index in indexes for path in named_outputs(self.jobs[index]))
        return {path.replace("GPUQUEUE_JOB_ID", f"job {index}") for index, path in outputs}
