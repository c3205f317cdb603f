"""Reads how jobs are tied to each other, by gates and by services, in bounded steps."""

from collections.abc import Iterable

from gpuqueue.model.states import ENDED_STATES, JobState
from gpuqueue.model.stops import StopReason
from gpuqueue.store import batches
from gpuqueue.store.connection import Store, chunks
from gpuqueue.store.scripts import Reply

READ_AHEAD = 500
WAITERS_PER_STEP = 10_000


class LinkedJob(Reply):
    """Those fields of a stored job that lua/lib/dependencies.lua and services.lua go by."""

    id: int
    batch: int
    user: str
    state: JobState
    attempt: int
    failure: str | None = None
    reason: str = ""  # or the remark that a running job gets at its end
    stop: StopReason | None = None
    blocked: bool = False  # it is held, or waits for other jobs
    undo: bool = False
    is_halted: bool = False  # whether its batch is
    needs: tuple[str, ...] = ()  # the gates that it waits behind
    feeds: tuple[str, ...] = ()  # the gates that it is a member of
    closed: bool = False  # whether those count it as ended
    bad: str = ""  # "1" if they count it as unsuccessful, or "skipped" if a dependency has cancelled it
    uses: int = 0
    lost_service: bool = False
    is_service: bool = False
    # These are a service's.
    is_ready: bool = False
    user_count: int = 0  # those that have not ended
    had_users: bool = False
    users_ended: bool = False
    stood_by: bool = False

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED_STATES


class Gate(Reply):
    """A dependency. `model/dependencies.py` explains its rules."""

    name: str
    open: int  # how many members have yet to end
    bad: int  # how many have ended without success
    failures: int
    waiter_count: int
    strict: bool = False
    ignores_skipped: bool = False
    waiters: tuple[int, ...] = ()  # the first few

    @property
    def is_unmeetable(self) -> bool:
        return self.bad > 0 if self.strict else self.bad + self.open < self.failures


class _LinksReply(Reply):
    done: int
    jobs: tuple[LinkedJob, ...] = ()
    gates: tuple[Gate, ...] = ()


class Links:
    """The jobs and gates that have been read so far. Each stays as it was when it was first read."""

    def __init__(self, store: Store, ahead: int = READ_AHEAD) -> None:
        self._store, self._ahead = store, ahead
        self.jobs: dict[int, LinkedJob] = {}
        self.gates: dict[str, Gate] = {}

    def read(self, ids: Iterable[int]) -> list[LinkedJob]:
        """Return those of the jobs that exist, in order of id."""
        wanted = sorted(set(ids))
        for chunk in chunks(wanted):
            missing = [job_id for job_id in chunk if job_id not in self.jobs]
            while missing:
                reply = self._store.script("links", _LinksReply, bulk=True, ids=missing, ahead=self._ahead)
                for job in reply.jobs:
                    self.jobs.setdefault(job.id, job)
                for gate in reply.gates:
                    self.gates.setdefault(gate.name, gate)
                missing = missing[reply.done :]
        return [self.jobs[job_id] for job_id in wanted if job_id in self.jobs]

    def waiters(self, gate: Gate) -> list[LinkedJob]:
        """Return the jobs that wait behind a gate."""
        key, ids = f"gq:gate:{gate.name}:waiters", list(gate.waiters)
        for first in range(len(ids), gate.waiter_count, WAITERS_PER_STEP):
            ids += map(int, self._store.command("LRANGE", key, first, first + WAITERS_PER_STEP - 1))
        return [job for job in self.read(ids) if gate.name in job.needs]  # an update may have taken it away

    def users(self, service_id: int) -> list[LinkedJob]:
        """Return the jobs that use a service, whatever their state."""
        numbers = sorted(map(int, self._store.command("SMEMBERS", f"gq:users:{service_id}:batches")))
        ids = (job_id for batch in batches.read(self._store, numbers) for job_id in batch.ids)
        return [job for job in self.read(ids) if job.uses == service_id]


def read(store: Store, ids: Iterable[int]) -> list[LinkedJob]:
    """Return those of the jobs that exist, as they are now."""
    return Links(store, ahead=0).read(ids)
