"""What an action such as cancel has done to jobs, or would do. The commands and the page say it in these words."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from gpuqueue.model.states import Action
from gpuqueue.model.text import some_names
from gpuqueue.model.units import format_ids, format_jobs, plural

MAX_RANGES_SHOWN = 10
MAX_USERS_SHOWN = 8
MAX_REASONS_SHOWN = 3


class Effect(StrEnum):
    """What becomes of a job."""

    # Of a job that the action was for:
    DONE = "done"  # what the action's name says
    ALREADY = "already"  # it was in that state before
    STOPPING = "stopping"  # it has been asked to stop, and still runs
    SILENT = "silent"  # its node does not answer, so it may still run
    OTHERWISE = "otherwise"  # it is in another state than the action's name says
    # Of a job that changes with those:
    CANCELLED = "cancelled"
    FAILED = "failed"  # it was waiting for its service to come back
    STOPPED = "stopped"  # its service has gone
    UNUSED = "unused"  # it is a service, and its last user has gone
    RESTARTED = "restarted"
    QUEUED = "queued"
    HELD = "held"
    FREED = "freed"
    WAITS = "waits"
    STALE = "stale"


# What is said of the jobs that change with others: beforehand, and afterwards.
PHRASES = {
    Effect.CANCELLED: ("Will be cancelled too", "Cancelled too"),
    Effect.FAILED: ("Will fail for want of their service", "Failed for want of their service"),
    Effect.STOPPED: ("Will be stopped with their service", "Told to stop with their service"),
    Effect.UNUSED: ("Will end, as a service with no user left", "Ending, as a service with no user left"),
    Effect.RESTARTED: ("Will be stopped, and run again", "Told to stop, and to run again"),
    Effect.QUEUED: ("Will be queued again too", "Queued again too"),
    Effect.HELD: ("Will be held, since --fail-fast has halted their batch", "Held, since their batch is halted"),
    Effect.FREED: ("Will no longer wait, and may start", "No longer waiting, and free to start"),
    Effect.WAITS: ("Will have to wait again", "Waiting again"),
    Effect.STALE: ("Will be marked as stale for using the old results", "Marked as stale for using the old results"),
}
LOSES_WORK = (Effect.STOPPED, Effect.RESTARTED)


class Change(NamedTuple):
    """What becomes of one job."""

    id: int
    user: str
    effect: Effect
    state: str  # the one that it is in afterwards
    detail: str = ""  # the silent node, or why it is in another state


@dataclass(frozen=True)
class Outcome:
    """What an action has done or, in a preview, would do."""

    action: Action
    ids: Sequence[int]  # what the action's method of `Client` returns
    jobs: Sequence[Change] = ()  # those that the action was for
    others: Sequence[Change] = ()  # those that change with them
    pending: Sequence[Change] = ()  # those that will, once the jobs that are being stopped have ended

    def to_json(self) -> dict[str, Any]:
        lists = {"jobs": self.jobs, "others": self.others, "pending": self.pending}
        return {"ids": list(self.ids)} | {name: [one._asdict() for one in some] for name, some in lists.items()}

    def warnings(self, viewer: str) -> list[str]:
        """Return, for a preview, a sentence for each thing that the action's name does not lead one to expect."""
        instead = _grouped(change for change in self.jobs if change.effect is Effect.OTHERWISE)
        lines = [
            f"Will be {state}, not {self.action.past_tense.lower()}, for want of a job or a service: {_jobs(ids)}."
            for (_, state, _), ids in instead.items()
        ]
        return lines + _about_others(self.others, viewer, is_past=False)

    def report(self, viewer: str) -> list[str]:
        """Return the sentences that say what has happened."""
        groups = _grouped(self.jobs)
        done = [job_id for (effect, _, _), ids in groups.items() if effect is Effect.DONE for job_id in ids]
        lines = [summary(self.action.past_tense, done)] if done or not self.jobs else []
        reasons = [key for key in groups if key[0] is Effect.OTHERWISE and key[2]]
        for key in reasons[MAX_REASONS_SHOWN:]:  # each of 100,000 jobs may have its own
            groups[key[0], key[1], ""] += groups.pop(key)
        lines += [self._sentence(*key, ids) for key, ids in groups.items() if key[0] is not Effect.DONE]
        lines += _about_others(self.others, viewer, is_past=True)
        return lines + _about_others(self.pending, viewer, is_past=False, when=", once the running jobs have stopped")

    def _sentence(self, effect: Effect, state: str, detail: str, ids: Sequence[int]) -> str:
        done, listed = self.action.past_tense.lower(), format_ids(ids, MAX_RANGES_SHOWN)
        if effect is Effect.ALREADY:
            return f"Already {state}: {_jobs(ids)}."
        if effect is Effect.STOPPING:
            aim = "queued again" if done == "requeued" else done
            return f"Stopping {plural(len(ids), 'job')}, to be {aim}: {listed}."
        if effect is Effect.SILENT:
            return (
                f"Not {done} yet: {_jobs(ids)} may still be running on {detail}, which is silent. "
                f"It gets the request when it returns. If it is dead: `gpuqueue forget {detail}`"
            )
        verb = "is" if len(ids) == 1 else "are"
        return f"Not {done}: {_jobs(ids)} {verb} now in the state {state}{detail and f' ({detail})'}."


def summary(verb: str, ids: Sequence[int]) -> str:
    """Return a sentence such as `Held 3 jobs: 7-9.`"""
    listed = f": {format_ids(ids, MAX_RANGES_SHOWN)}" if ids else ""
    return f"{verb} {plural(len(ids), 'job')}{listed}."


def _jobs(ids: Sequence[int]) -> str:
    return format_jobs(ids, MAX_RANGES_SHOWN)


def _grouped(changes: Iterable[Change]) -> dict[tuple[Effect, str, str], list[int]]:
    groups = defaultdict(list)
    for change in changes:
        groups[change.effect, change.state, change.detail].append(change.id)
    return groups


def _about_others(changes: Sequence[Change], viewer: str, is_past: bool, when: str = "") -> list[str]:
    """Return a sentence for each effect, with the jobs by their users. Other people's come first."""
    lines = []
    for effect, phrases in PHRASES.items():
        by_user = defaultdict(list)
        for change in changes:
            if change.effect is effect:
                by_user[change.user].append(change.id)
        users = sorted(by_user, key=lambda user: (user == viewer, user))
        parts = [_jobs(by_user[user]) + ("" if user == viewer else f" of {user}") for user in users]
        if parts:
            count = sum(map(len, by_user.values()))
            total = f" ({count:,} in all)" if count > MAX_RANGES_SHOWN else ""
            lines.append(f"{phrases[is_past]}{when}: {some_names(parts, MAX_USERS_SHOWN)}{total}.")
    return lines
