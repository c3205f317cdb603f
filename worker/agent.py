"""The worker's loop: look at the GPUs and jobs, tell Redis, start what fits, sleep until something happens."""

import logging
import time
from concurrent.futures import Future, wait
from contextlib import suppress

from gpuqueue.devices.source import Source
from gpuqueue.devices.threads import in_background
from gpuqueue.errors import GpuqueueError, Unreachable
from gpuqueue.hardware import Node
from gpuqueue.store import batches, health, nodes
from gpuqueue.store.connection import NewerFormat, Refused, Store
from gpuqueue.worker import watching
from gpuqueue.worker.access import Access
from gpuqueue.worker.inbox import Inbox
from gpuqueue.worker.monitor import IDLE_POLL_S
from gpuqueue.worker.notify import Notifier
from gpuqueue.worker.pulling import Puller
from gpuqueue.worker.reporting import Reporter
from gpuqueue.worker.run import Handle
from gpuqueue.worker.state import State
from gpuqueue.worker.station import Settings, Station

BEATS_PER_TIMEOUT = 6
ADVERT_EVERY_S = 1  # at most, for a mere change of figures
YOUNG_S, YOUNG_POLL_S = 120, 0.2  # jobs that have just started are watched closely
RECONNECT_S = 0.5
SAVE_EVERY_S = 30
SWEEP_EVERY_S, SWEEP_WAIT_S = 3600, 2
ROOM_STEP_MIB = 128

log = logging.getLogger("gpuqueue.worker")


class Agent:
    def __init__(self, settings: Settings, store: Store, state: State, source: Source) -> None:
        self.station = station = Station(settings, store, state, source)
        self.store, self.state = store, state
        self.inbox = Inbox(store, state)
        access = Access(station.user, lambda: self.inbox.post("look"))
        self.puller, self.reporter = Puller(station, access), Reporter(station)
        self.teacher, self.strays = watching.Teacher(store), watching.Strays()
        self.notifier = Notifier(store, access)
        self._stopping = False
        self._words = {"sync"}
        self._advert: Node | None = None
        self._outline: object = None
        self._beat_at = self._swept_at = float("-inf")
        self._trouble = ""
        self._sweeps: list[Future[None]] = []
        self._recover()

    def _recover(self) -> None:
        for folder in list(self.state.runs.iterdir()):
            if handle := Handle.load(folder):
                self.station.handles[handle.run.key] = handle
                if handle.check():
                    handle.run.peak_unsure = True  # it ended with nobody watching
                else:
                    log.info("job %d is still running: %s", handle.run.job_id, handle.run.spec.name)
                    ledger, run = self.station.inventory.ledger, handle.run
                    handle.entries = [ledger.reopen(uuid, run.claim) for uuid in run.placement.uuids]
                    for uuid in run.placement.uuids:
                        self.station.inventory.usage[uuid].resume(run.key, run.used_mib)

    def join(self) -> None:
        """The first contact. A worker that has used this Redis before waits for it; a new one reports the error."""
        self._observe()
        try:
            for warning in health.warnings(self.store):
                log.warning("%s", warning)
            self._beat()
        except Unreachable as error:
            if isinstance(error, Refused) or not self.state.knows(self.store.address):
                raise

    def stop(self) -> None:
        """From any thread or signal handler. Jobs go on."""
        self._stopping = True
        self.state.wake()

    def serve(self) -> None:
        try:
            while not self._stopping:
                self._observe()
                self.state.sleep(self._talk_if_possible())
            with suppress(GpuqueueError):
                self._observe()
                if not self._trouble:
                    self._report_endings()
                    self._beat(leaving=True)
        finally:
            self._close()

    def _observe(self) -> None:
        """All that needs no Redis."""
        station, inventory = self.station, self.station.inventory
        if ended := [handle for handle in station.running() if handle.check()]:
            for handle in ended:
                handle.release()
                inventory.job_ended(handle.run.placement.uuids)
            inventory.monitor.refresh()  # its memory is promised again only once it is seen to be free
        station.look()
        for handle in ended:
            watching.last_look(handle, inventory)
        running = station.running()
        strays = self.strays.find(inventory) if running else {}
        for handle in running:
            watching.sample(handle, inventory, strays)
            self._save(handle)
        young = any(h.run.claim.measuring or time.time() - h.run.claim.since < YOUNG_S for h in running)
        inventory.monitor.read_every(YOUNG_POLL_S if young else IDLE_POLL_S)
        if running:
            station.look()
        with suppress(OSError):
            self.puller.starter.launcher.ready()

    def _save(self, handle: Handle) -> None:
        essence, now = (handle.run.claim, handle.run.memory, handle.run.shared), time.monotonic()
        if essence != handle.saved[0] or now - handle.saved[1] > SAVE_EVERY_S:
            handle.saved = (essence, now)
            with suppress(OSError):
                handle.save()

    def _talk_if_possible(self) -> float:
        """Returns how long to sleep."""
        try:
            self._talk()
        except NewerFormat:
            raise
        except GpuqueueError as error:
            self._words.add("sync")  # a claim may have landed unseen
            if (trouble := str(error).splitlines()[0]) != self._trouble:
                log.warning("%s Jobs go on; trying again.", trouble)
            self._trouble = trouble
            return RECONNECT_S
        if self._trouble:
            log.info("Redis is back")
            self._trouble = ""
        return min(self.station.inventory.monitor.poll_s, min(self.puller.due_at, self._beat_due_at) - time.monotonic())

    def _talk(self) -> None:
        station, words = self.station, self._words
        words |= self.inbox.take()
        if "sync" in words or time.monotonic() >= self._beat_due_at:
            pulse = self._beat()
            if pulse.jobs_wait:  # some rules turn on the time, and a message may have been lost
                words.add("look")
        urgent = self._report_endings()
        urgent |= any([self.teacher.teach(handle) for handle in station.running() if not handle.foreign])  # noqa: C419
        node = station.node()
        outline, self._outline = self._outline, _outline(node)
        due = urgent or outline != self._outline or words - {"sync"} or time.monotonic() >= self.puller.due_at
        if due and self.puller.pull(for_others="dispatch" in words):
            station.look()
            self.state.wake()  # so that what has just started is watched from its first moment
            urgent = True
        words.clear()
        if urgent or (_figures(node) != _figures(self._advert) and time.monotonic() - self._beat_at >= ADVERT_EVERY_S):
            with suppress(OSError):
                self.puller.starter.launcher.ready()
            self._beat()
        if any(handle.ending for handle in station.handles.values()):
            self.state.wake()
        if time.monotonic() - self._swept_at > SWEEP_EVERY_S:
            self._swept_at = time.monotonic()
            self._sweeps = [in_background(self._sweep)]

    def _report_endings(self) -> bool:
        ended = sorted((h for h in self.station.handles.values() if h.ending), key=lambda h: h.run.attempt)
        for handle in ended:
            self.reporter.report(handle)
        return bool(ended)

    @property
    def _beat_due_at(self) -> float:
        return self._beat_at + self.station.timings.offline_after / BEATS_PER_TIMEOUT

    def _beat(self, leaving: bool = False) -> nodes.Pulse:
        station = self.station
        self._advert = station.node()
        while True:
            reported_to = station.redis_run
            pulse = nodes.beat(self.store, self._advert, reported_to, leaving)
            self.reporter.reconcile(pulse)
            if pulse.redis_run == reported_to:
                break
        self._beat_at = time.monotonic()
        self.teacher.refresh(station.running())
        self.notifier.send_due(pulse.notices)
        return pulse

    def _sweep(self) -> None:
        keep_s = self.station.timings.keep
        in_use = {
            self.state.log_dir(h.run.token, h.run.job_id, h.run.attempt) for h in [*self.station.handles.values()]
        }
        self.state.delete_old_logs(keep_s, in_use)
        # One person's config file must not shorten how long everyone's jobs are kept.
        now = batches.redis_time(self.store)
        old = batches.ended_before(self.store, now - keep_s)
        batches.delete(self.store, [batch for batch in old if self.station.user in (None, batch.user)])

    def _close(self) -> None:
        self.inbox.close(redis_answers=not self._trouble)
        wait(self._sweeps, SWEEP_WAIT_S)
        self.station.inventory.monitor.close()
        self.puller.starter.launcher.close()
        self.notifier.close()
        self.state.close()


def _outline(node: Node) -> object:
    """What, if it changes, may let a waiting job start here."""
    gpus = [(g.room_mib // ROOM_STEP_MIB, len(g.claims), g.busy, g.outsiders, g.problem) for g in node.gpus]
    return (gpus, node.problem, node.cpu_slots)


def _figures(node: Node | None) -> object:
    """Host memory moves all the time, so alone it waits for the next heartbeat."""
    return node and (node.gpus, node.problem, node.refusals, node.cpu_slots)
