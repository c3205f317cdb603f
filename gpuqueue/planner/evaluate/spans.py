"""Makes one job of the lines that need something to stay alive between them, such as a server and its clients.

Whoever knows a kind of server finds the spans. This module only joins them, and keeps their `&`, `wait`, `sleep`
and `trap`.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpuqueue.planner.commands import Barrier, Draft, Frame, FrameKind, Item, Role
from gpuqueue.planner.evaluate import joining

OR_EXIT, OR_FAIL = "|| exit;", "|| failed=$?;"
WAIT = 'for pid in $pids; do wait "$pid" || failed=$?; done; pids='


class Span(NamedTuple):
    """The positions of the first and the last of a run of items."""

    first: int
    last: int


def merged(spans: Iterable[Span]) -> list[Span]:
    """Return the spans in order, with those that overlap as one."""
    found: list[Span] = []
    for span in sorted(spans):
        if found and span.first <= found[-1].last:
            found[-1] = Span(found[-1].first, max(found[-1].last, span.last))
        else:
            found.append(span)
    return found


def replaced(items: Sequence[Item], jobs: Iterable[tuple[Span, Draft]]) -> list[Item]:
    """Return the items with each job in the place of its span. The spans are in order, and do not overlap."""
    kept: list[Item] = []
    position, has_background = 0, False
    for span, job in jobs:
        for item in items[position : span.first]:
            kept.append(item)
            has_background = isinstance(item, Draft) and (has_background or item.background)
        barriers = [item for item in items[span.first : span.last] if isinstance(item, Barrier)]
        if barriers and has_background:  # a `wait` in the span is also for the launches above it
            kept.append(barriers[0])
        kept.append(job)
        position, has_background = span.last + 1, job.background or (has_background and not barriers)
    return [*kept, *items[position:]]


def as_one_job(items: Sequence[Item], is_work: Callable[[Draft], bool]) -> Draft:
    """Return a job that runs the items as bash would.

    It waits for the jobs that are work, and fails if one of them does, even where the script goes on to clean up.
    """
    items = joining.without_messages(items)
    frames = _shared_frames([item for item in items if isinstance(item, Draft) and item.role is not Role.PRINT])
    cleanup = [item for item in items if isinstance(item, Draft) and _is_cleanup(item.frames[len(frames) :])]
    job = _in_order(list(_steps([item for item in items if item not in cleanup], len(frames), is_work)))
    if cleanup:
        job = joining.join(
            [replace(job, parts=["(", *job.parts, ")"]), *cleanup], ["; failed=$?;", *";" * len(cleanup[1:])]
        )
        job.parts += ['; exit "$failed"']
    background = any(frame.kind is FrameKind.BACKGROUND for frame in frames)
    return replace(job, frames=frames, background=background, test=None, measured_as="")


def _is_cleanup(frames: Sequence[Frame]) -> bool:
    return any(frame.name == joining.CLEANUP for frame in frames)


def _in_order(steps: Sequence[tuple[Draft, str]]) -> Draft:
    jobs, operators = [job for job, _ in steps], [operator for _, operator in steps]
    if set(operators) == {OR_EXIT}:
        return joining.join(jobs, ["&&"] * (len(jobs) - 1))
    job = joining.join(jobs, operators[:-1])
    ending = f' {OR_FAIL if operators[-1] == ";" else operators[-1]} exit "${{failed:-0}}"'
    return replace(job, parts=[*job.parts, ending], prelude=(*job.prelude, "failed= pids="))


def _shared_frames(jobs: Sequence[Draft]) -> tuple[Frame, ...]:
    levels = zip(*(job.frames for job in jobs), strict=False)
    return tuple(level[0] for level in itertools.takewhile(lambda level: len(set(level)) == 1, levels))


def _steps(items: Sequence[Item], depth: int, is_work: Callable[[Draft], bool]) -> Iterator[tuple[Draft, str]]:
    """Yield each step of the job with the code that follows it. `depth` frames are around the whole job."""

    def background_group(item: Item) -> tuple[Frame, ...]:
        frames = item.frames if isinstance(item, Draft) else ()
        ends = (n + 1 for n in range(depth, len(frames)) if frames[n].kind is FrameKind.BACKGROUND)
        return frames[: next(ends, 0)]

    waiting: Draft | None = None  # a step that waits for the work in the background, while there is any
    for group, members in itertools.groupby(items, background_group):
        if group:
            job = joining.in_sequence([item for item in members if isinstance(item, Draft)])
            if len(job.parts) > 1:
                job = replace(job, parts=joining.braced(job.parts))
            yield job, '& pids+=" $!";' if is_work(job) else "&"
            if is_work(job):
                waiting = replace(job, parts=[WAIT], commands=[], role=Role.PRINT)
            continue
        for item, following in itertools.pairwise([*members, None]):
            if isinstance(item, Draft):
                is_strict = item.strict or (isinstance(following, Barrier) and following.strict)
                yield item, OR_EXIT if is_strict else OR_FAIL if is_work(item) else ";"
            elif waiting:
                yield waiting, ";"
                waiting = None
    if waiting:
        yield waiting, ";"
