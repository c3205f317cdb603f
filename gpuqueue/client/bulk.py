"""Queues and polls many jobs at once, for programs that submit work on their user's behalf."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpuqueue.client.part import Part
from gpuqueue.client.submission import Submission
from gpuqueue.client.submit_options import SubmitOptions
from gpuqueue.client.views import View
from gpuqueue.model.jobs import STATES, Job
from gpuqueue.planner.commands import Command
from gpuqueue.planner.plan import Plan, Step
from gpuqueue.store import jobs


class NamedCommand(NamedTuple):
    """One job for `Bulk.submit`."""

    words: Sequence[str]
    name: str
    measured_as: Sequence[str] = ()  # what its kind is worked out from, if not its own words; this is not stored


class Bulk(Part):
    """Makes calls whose round trips to Redis hardly grow with the jobs. Spans must be sorted, and must not overlap."""

    def submit(
        self, commands: Sequence[NamedCommand], *, cwd: str, env: Mapping[str, str], notify: str = "", **options: Any
    ) -> range:
        """Queue the commands as one batch, and return their ids. Their words are neither changed nor read for hints."""
        steps = [
            Step(str(Command(one.words)), cwd, one.name, measured_as=str(Command(one.measured_as))) for one in commands
        ]
        asked = SubmitOptions(options, notify)
        name = asked.given.get("name") or commands[0].name.partition(" ")[0]
        return Submission(Plan(steps), asked, env, name).publish(self._store).ids

    def counts(self, spans: Sequence[range]) -> dict[str, int]:
        """Return how many of these jobs are in each state. Those on silent nodes count as running."""
        return jobs.count(self._store, spans)

    def find(self, spans: Sequence[range], states: Sequence[str] = STATES) -> list[Job]:
        """Return those of the jobs that exist, and are in one of these states."""
        starts, stored = [span.start for span in spans], jobs.stored_states(states)
        found = jobs.scan(self._store, list(stored), range(starts[0], spans[-1].stop))
        ids = [job_id for job_id, _ in found if job_id in spans[bisect_right(starts, job_id) - 1]]
        return [job for job in View(self._store).describe(jobs.read(self._store, ids)) if job.state in states]
