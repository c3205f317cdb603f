"""Serves programs that imitate another queue: labelled batches, cheap reads, and messages to a running job."""

import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from gpuqueue.client.part import Part
from gpuqueue.client.views import View
from gpuqueue.model.nodes import Node
from gpuqueue.model.options import Options
from gpuqueue.store import jobs, labels, messages, queues
from gpuqueue.store.jobs import Record

if TYPE_CHECKING:
    from gpuqueue.client.submission import Receipt
    from gpuqueue.planner.plan import Plan


class LabelledJob(NamedTuple):
    """A job as it is stored, with the ids and the label of its batch."""

    record: Record
    batch_ids: range
    label: str
    options: Callable[[], Options]  # the first call reads those of all the jobs that were read together


class Labelled(Part):
    """Submits and reads jobs without working out why they wait, which is most of the cost of a list."""

    def submit(self, plan: "Plan", env: Mapping[str, str], name: str, options: Mapping[str, Any]) -> "Receipt":
        """Queue the plan as one batch. `options` are those of `Client.submit`."""
        from gpuqueue.client.submission import Submission
        from gpuqueue.client.submit_options import SubmitOptions

        return Submission(plan, SubmitOptions(options, ""), env, name).publish(self._store)

    def find(self, states: Sequence[str] = jobs.STORED_STATES, **filters: Any) -> list[int]:
        """Return the ids of the jobs in these stored states. The filters are user, since and failure."""
        return [job_id for job_id, _ in jobs.scan(self._store, states, **filters)]

    def read(self, ids: Sequence[int]) -> list[LabelledJob]:
        """Return those of the jobs that exist."""
        records = jobs.read(self._store, ids)
        batches = labels.read(self._store, {record.batch for record in records})
        waiting = cache(lambda: queues.by_name(self._store, {record.queue_name for record in records}))

        def options(record: Record) -> Options:
            from gpuqueue.model.stored_options import options_of

            found = waiting().get(record.queue_name)
            return options_of(record.spec, found.queue.request, False) if found else Options()

        return [LabelledJob(r, *batches[r.batch], partial(options, r)) for r in records if r.batch in batches]

    def nodes(self) -> list[Node]:
        """Return the nodes as `ls` shows them."""
        return View(self._store).nodes()

    def tell(self, key: str, message: str) -> int:
        """Send a message to the processes that listen under an attempt's key, and return how many there are."""
        return int(self._store.command("PUBLISH", f"gq:inbox:{key}", message))

    def listen(self, key: str) -> Iterator[str]:
        """Yield "sync", and then what `tell` sends under this key. Raises when the connection ends."""
        return messages.listen(self._store, key, lambda: False)

    @property
    def address(self) -> str:
        """Return where Redis is, without its password."""
        return self._store.address

    def own_address(self) -> str:
        """Return this machine's address on its way to Redis."""
        host, _, port = self.address.rpartition(":")
        with suppress(OSError, ValueError):
            family, kind, _, _, target = socket.getaddrinfo(host, int(port), type=socket.SOCK_DGRAM)[0]
            with socket.socket(family, kind) as probe:
                probe.connect(target)  # this sends nothing
                return str(probe.getsockname()[0])
        return "127.0.0.1"
