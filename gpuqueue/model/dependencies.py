"""What a job may wait for, as a plain value. Redis stores each dependency as one gate."""

from collections.abc import Sequence
from dataclasses import dataclass

AFTER = "--after"  # the reason of the dependencies that this option makes, and that `update --after` replaces


@dataclass(frozen=True, eq=False)
class Dependency:
    """Jobs that must all end first. The jobs that wait share one object, so a large one is stored only once.

    A job that does not get the successes or the failures that it needs is cancelled.
    """

    members: Sequence[int]  # job ids, in order
    reason: str  # users read it while a job waits and, if it needs failures, also when it does not get them
    needs_success: bool = False
    failures_needed: int = 0  # how many members must fail or be cancelled
    ignores_skipped: bool = False  # a member that is cancelled by a dependency of its own counts as no failure
