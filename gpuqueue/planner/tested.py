"""Finds the jobs that come before a test of files, and makes a job that holds such a test wait for them."""

from collections.abc import Iterator, Sequence

from gpuqueue.planner.commands import Draft, Frame, FrameKind
from gpuqueue.planner.plan import Gate

Frames = tuple[Frame, ...]
Series = tuple[Frames, FrameKind, str]  # all rounds of one loop, calls of one function, or tests of one shape


def series_of(frames: Frames) -> Series:
    """Return the series that the innermost frame belongs to. All background groups count as one."""
    kind = frames[-1].kind
    return frames[:-1], kind, "" if kind is FrameKind.BACKGROUND else frames[-1].name


class Timeline:
    """Jobs in the order of their lines, by the loops, calls and tests around them."""

    def __init__(self) -> None:
        self.count = 0
        self.first: dict[Frames | Series, int] = {(): 0}
        self.last: dict[Series, int] = {}
        self.last_named: dict[str, int] = {}  # by the name of a frame, whatever is around it

    def add(self, frames: Frames) -> None:
        for depth in range(1, len(frames) + 1):
            series = series_of(frames[:depth])
            self.first.setdefault(frames[:depth], self.count)
            self.first.setdefault(series, self.count)
            self.last[series] = self.last_named[frames[depth - 1].name] = self.count
        self.count += 1

    def before(self, frames: Frames) -> list[range]:
        """Return the jobs above each of the frames, within the frame around it. Other rounds are not among them."""
        return [
            range(self.first.get(frames[:depth], self.count), self.first.get(series, self.count))
            for depth in range(len(frames))
            for series in [series_of(frames[: depth + 1])]
        ]

    def is_interrupted(self, frames: Frames) -> bool:
        """Return whether another job has come since the last one of a series that the frames go on with."""
        series = (series_of(frames[:depth]) for depth in range(len(frames), 0, -1))
        return next((self.last[each] < self.count - 1 for each in series if each in self.last), False)


def gates_of_tests(jobs: Sequence[Draft], start: int) -> Iterator[tuple[int, Gate]]:
    """Yield the gates of the jobs that hold a test of files. The jobs are those of one run, numbered from `start`."""
    timeline = Timeline()
    gates: dict[range, Gate | None] = {}
    waited: dict[int, tuple[int, int]] = {}  # by a range's start: its longest stop so far, and a job that waits for it

    def gate_of(indexes: Sequence[int]) -> Gate | None:
        members = tuple(start + index for index in indexes if not jobs[index].background)
        return Gate(members, "it tests files that the jobs above may change", False) if members else None

    for index, job in enumerate(jobs):
        if job.test:
            for above in filter(None, timeline.before(job.frames)):
                if above not in gates:
                    # Leaning on a job that has waited already keeps the links few in a script with many tests.
                    stop, waiter = waited.get(above.start, (above.start, index))
                    gates[above] = gate_of(range(stop, above.stop) if waiter in above else above)
                    if not job.background:
                        waited[above.start] = (above.stop, index)
                if gate := gates[above]:
                    yield start + index, gate
            if job.test.follows_round and (previous := timeline.last_named.get(job.frames[-1].name)) is not None:
                yield start + index, Gate((start + previous,), "it tests a file that the last round may make", False)
        timeline.add(job.frames)
