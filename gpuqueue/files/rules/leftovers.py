"""Finds the jobs that have used what an undone attempt wrote: before that was set aside, or because it could not be."""

from collections.abc import Collection, Iterator

from gpuqueue.files.history import History, OldVersion, Touch
from gpuqueue.files.rules.conflict import Conflict, What
from gpuqueue.files.traces import OPEN, Kind, Span


def of_use(history: History, touch: Touch) -> Iterator[Conflict]:
    """Yield the conflict of a job that has used what another had written before it was undone."""
    use, run = touch.use, touch.run
    if version := _used_leftover(history, touch):
        yield Conflict(run.id, version.job, touch.path, What.LEFT_OVER)
    # Such a use was not yet known when the file was set aside, or it would have been left.
    spans = [span for span in (use.read and Span(use.read.first, use.read.first), use.reread, use.changed) if span]
    for version in history.old.get(touch.path, ()) if use.kind is Kind.FILE else ():
        is_used = any(map(version.span.overlaps, spans)) and version.span.last > run.started_at
        if is_used and not version.is_left and version.job != run.id:
            yield Conflict(run.id, version.job, touch.path, What.UNDONE, needs_order=False)


def _used_leftover(history: History, touch: Touch) -> OldVersion | None:
    """Return the version of a file that a job has seen, if that is one which an undo has had to leave."""
    use = touch.use
    for at in use.reread or ():
        version = history.leftover(touch.path, at)
        if version and version.span.last >= touch.run.started_at:
            return version
    for path in history.entries_of(touch.path) if use.listed else ():
        version = use.listed and history.leftover(path, use.listed.last)
        if version and version.job != touch.run.id and version.exists != _is_due(history, path, touch.run.id):
            return version
    for at in (use.saw.first, use.saw.last) if use.saw and touch.path in history.old else ():
        version = history.leftover(touch.path, at)
        if not version or version.span.last < touch.run.retried_at:
            continue
        deletes_it_anyway = use.rewrote or version.job == touch.run.id
        before = history.last_rewriter(touch.path, touch.run.id)
        is_wrong = version.exists != _is_due(history, touch.path, touch.run.id)
        if use.read or (is_wrong and (before or version.exists or not deletes_it_anyway)):
            return version
    return None


def _is_due(history: History, path: str, job_id: int) -> bool:
    """Return whether a job should find a path, which an undone attempt has changed, to be there."""
    if before := history.last_rewriter(path, job_id):
        return history.runs[before].uses[path].exists
    return not min(history.old[path], key=lambda version: version.span).is_new


def left_last(history: History, path: str) -> Iterator[Conflict]:
    """Yield the conflict of the job that should have replaced an undone version which is still there in the end."""
    version, rewriters = history.leftover(path, OPEN), history.rewriters(path)
    if version and rewriters:
        yield Conflict(rewriters[-1], version.job, path, What.OVERWRITTEN_BY_UNDONE, needs_order=False)
    elif version and version.exists and version.job in history.runs:
        yield Conflict(version.job, version.job, path, What.NOT_WRITTEN_AGAIN, needs_order=False)


def lost_inputs(history: History, ids: Collection[int]) -> dict[int, str]:
    """Return a file for each of these jobs that needs one which an undone attempt has replaced for good."""
    lost = {}
    for run in (history.runs[job_id] for job_id in ids if job_id in history.runs):
        for path in run.uses if history.old else ():
            version = _used_leftover(history, Touch(run, path))
            if version and not history.last_rewriter(version.path, run.id):
                lost[run.id] = version.path
    for path in history.old:
        version = history.leftover(path, OPEN)
        if version and version.exists and not history.rewriters(path) and version.job in history.runs:
            run = history.runs[version.job]
            lost |= {run.id: path} if run.id in ids and path not in run.uses else {}
    return lost
