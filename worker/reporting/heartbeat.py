"""The heartbeat, by which Redis and this node come to agree on what runs here."""

import logging
import shutil

from gpuqueue.attempts.events import Announced
from gpuqueue.attempts.live import Listing, LiveAttempt
from gpuqueue.model.nodes import Node
from gpuqueue.model.states import JobState
from gpuqueue.store import attempts, jobs, nodes, queues
from gpuqueue.store.connection import Store
from gpuqueue.store.nodes import HeartbeatReply
from gpuqueue.worker.folder import WorkerFolder
from gpuqueue.worker.reporting.reporter import Reporter
from gpuqueue.worker.reporting.seen_ids import SeenIds
from gpuqueue.worker.running import records
from gpuqueue.worker.running.attempts import LiveAttempts
from gpuqueue.worker.running.link import SupervisorLink
from gpuqueue.worker.starting.gatherer import Gatherer

NEWS = {
    Listing.SUPERSEDED: "job %d (%s) was settled while this node was away; ending its old attempt",
    Listing.FOREIGN: "Redis no longer has job %d (%s); it runs on to its end",
}

log = logging.getLogger("gpuqueue.worker")


class Heartbeat:
    def __init__(
        self, store: Store, folder: WorkerFolder, live: LiveAttempts, reporter: Reporter, gatherer: Gatherer
    ) -> None:
        self._store, self._folder, self._live, self._reporter = store, folder, live, reporter
        self._gatherer, self._seen_ids = gatherer, SeenIds(store, folder)
        self.redis_run = ""  # Redis's own id for its process, once that process has heard of all our attempts

    def beat(self, node: Node, leaving: bool = False) -> HeartbeatReply:
        """Send a heartbeat, and act on Redis's answer.

        After Redis has restarted, a second beat tells it that it has heard of every attempt.
        """
        while True:
            reply = nodes.beat(self._store, node, self.redis_run, leaving, self._seen_ids.highest(self._live))
            restarted = reply.redis_run != self.redis_run
            if restarted:
                self._reporter.report_again()
            self._seen_ids.follow(reply, restarted)
            for attempt in self._live:
                self._reconcile(attempt, reply, restarted)
            if not restarted:
                self._gatherer.follow(reply, node, leaving)
            for key, job_id in reply.running.items():
                if key not in self._live and not self._gatherer.holds(key):
                    self._settle_unrecorded(job_id, key, node)
            self.redis_run = reply.redis_run
            self._folder.note_contact(self._store.address)
            self._reporter.drop_old_outcomes()
            if not restarted:
                return reply

    def _reconcile(self, attempt: LiveAttempt, reply: HeartbeatReply, restarted: bool) -> None:
        listing = Listing.ADOPTED if attempt.key in reply.running else attempt.listing
        if attempt.key not in reply.running and (restarted or listing is not Listing.FOREIGN):
            listing = attempts.adopt(self._store, attempt)
        if attempt.under_way and listing != attempt.listing and listing in NEWS:
            log.warning(NEWS[listing], attempt.job_id, attempt.spec.name)
        self._live.apply(attempt.key, Announced(listing))
        if stop := reply.stops.get(attempt.key):
            self._live.apply(attempt.key, stop)

    def _settle_unrecorded(self, job_id: int, key: str, node: Node) -> None:
        """Deal with an attempt that Redis lists here, and of which this node has no record.

        As a rule, the reply to its claim was lost. But a record can be damaged or deleted, and a Redis restored from an
        old copy can list an attempt that is long over.
        """
        attempt_dir = self._folder.attempt_dir(key)
        for job in jobs.read(self._store, [job_id]):
            if job.state != JobState.RUNNING or not key.startswith(job.run):
                continue  # the end of another rank has just ended the attempt
            was_launched = self._folder.log_dir(job.token, job_id, job.attempt).glob("*.log")
            queue = queues.by_name(self._store, [job.queue_name])[job.queue_name].queue
            link = SupervisorLink.find(attempt_dir)
            unlaunched = attempt_dir.exists() and not (link.exists or any(was_launched) or self._folder.rebooted)
            if unlaunched and len(job.placements) > 1:
                self._gatherer.launch_late(job, key, node)
            elif unlaunched:
                attempts.unclaim(self._store, job_id, key)
                shutil.rmtree(attempt_dir, ignore_errors=True)
            else:
                log.warning("the record of job %d is lost, and is made again from Redis", job_id)
                self._live.resume(records.rebuild(key, job, queue, node.gpus), link)
                self._folder.wake()
