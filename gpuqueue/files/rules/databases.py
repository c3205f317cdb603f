"""Recognises a database that jobs share, as MLflow's and Optuna's are. It is a results table with locks of its own."""

from gpuqueue.files.history import Touch

JOURNAL_SUFFIXES = ("-journal", "-wal", "-shm")  # SQLite's
SETUP_S = 30


def is_journal(touch: Touch) -> bool:
    """Return whether the file only serves a database beside it, whose users all make and delete it in turn."""
    return touch.path.endswith(JOURNAL_SUFFIXES) and touch.path.rpartition("-")[0] in touch.run.uses


def has_failed_early(touch: Touch) -> bool:
    """Return whether a job has failed soon after it opened the file in order to update it."""
    added = touch.use.added
    return bool(added and touch.use.is_updated and touch.run.has_failed and touch.run.ended_at < added.first + SETUP_S)


def lost_setup_race(loser: Touch, other: Touch) -> bool:
    """Return whether a job may have failed because both found a new database empty, and both began to set it up."""
    own, others = loser.use.added, other.use.added
    if not (own and others and has_failed_early(loser) and other.use.is_updated):
        return False
    was_new = any(use.old.size <= 0 for use in (loser.use, other.use))
    return was_new and own.overlaps(others) and abs(own.first - others.first) < SETUP_S
