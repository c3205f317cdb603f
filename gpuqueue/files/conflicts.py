"""Finds the jobs that have seen a file otherwise than they would have under bash, by the `rules`.

A job's id is its place in bash's order. Two jobs are compared as soon as one of them has ended, but a case that the
other could still excuse waits for its end.
"""

from collections.abc import Iterator

from gpuqueue.files import paths
from gpuqueue.files.history import History, Touch
from gpuqueue.files.rules import databases, leftovers, listings, sights, writers
from gpuqueue.files.rules.conflict import Conflict, What


def of_job(history: History, job_id: int) -> list[Conflict]:
    """Return the conflicts that a job has a part in, on either side."""
    run, found = history.runs[job_id], set[Conflict]()
    for path, use in run.uses.items():
        own = Touch(run, path)
        if databases.is_journal(own):
            continue
        if use.saw or use.reread or use.added:
            found.update(_as_observer(history, own))
        if use.changed:
            found.update(_as_writer(history, own))
        if path in history.old or (use.listed and history.old):
            found.update(leftovers.of_use(history, own))
    return sorted(found)


def in_final_files(history: History) -> list[Conflict]:
    """Return the jobs whose files should have been left last, and were not. Call it while no job may yet write."""
    found = [
        one for path in history.rewritten for rule in (writers, leftovers) for one in rule.left_last(history, path)
    ]
    history.rewritten = {conflict.path for conflict in found}
    return sorted(found)


def _as_observer(history: History, reader: Touch) -> Iterator[Conflict]:
    run = reader.run
    for path in history.related(reader.path):
        is_adding = reader.use.added and not reader.use.rewrote  # then only a rewrite can harm it
        is_adding = is_adding and not databases.has_failed_early(reader)
        ids = history.rewriters(path) if is_adding else history.changers(path)
        for writer in history.touches(path, history.peers(run, ids), run):
            yield from sights.of_pair(history, reader, writer)
    yield from writers.wrong_source(history, reader)
    for path in history.entries_of(reader.path) if reader.use.listed else ():
        for writer in history.touches(path, history.peers(run, history.changers(path)), run):
            yield from listings.of_pair(history, reader, writer)


def _as_writer(history: History, writer: Touch) -> Iterator[Conflict]:
    run = writer.run
    for path in history.related(writer.path):
        ids = history.observers(path) if writer.use.rewrote else history.affected_by_additions(path)
        for reader in history.touches(path, history.peers(run, ids), run):
            yield from sights.of_pair(history, reader, writer)
            yield from writers.wrong_source(history, reader)
    for path in history.related(paths.folder_of(writer.path)):
        for reader in history.touches(path, history.peers(run, history.listers(path)), run):
            yield from listings.of_pair(history, reader, writer)
    if not writer.use.rewrote:
        return
    rewriters = history.rewriters(writer.path)
    for other in history.touches(writer.path, history.concurrent(run, rewriters), run):
        if writers.chose_same_name(writer, other):
            yield Conflict(run.id, other.run.id, writer.path, What.SAME_NAME)
            yield Conflict(other.run.id, run.id, writer.path, What.SAME_NAME)
    if history.has_first_other_content(run, writer.path):  # what was excused as a cache is none after all
        for other in history.touches(writer.path, rewriters, run):
            for reader in history.touches(other.path, history.peers(other.run, history.observers(other.path)), run):
                yield from sights.of_pair(history, reader, other)
