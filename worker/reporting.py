"""Telling Redis how attempts ended, and agreeing with it on what runs here."""

import logging
import os
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

from gpuqueue.hardware import Node
from gpuqueue.model import Attempt
from gpuqueue.scheduling import estimates, fit
from gpuqueue.scheduling.outcomes import Ending, Setting, Verdict, judge
from gpuqueue.store import jobs, nodes, queues, runs
from gpuqueue.store.nodes import Pulse
from gpuqueue.worker.run import Handle, Run, kill_strays
from gpuqueue.worker.station import Station
from gpuqueue.worker.watching import measurement

KEEP_REPORTED_S, MOST_REPORTED = 600, 200  # outcomes are kept for a while, in case Redis loses its last writes

log = logging.getLogger("gpuqueue.worker")


def _at_its_best(node: Node) -> Node:
    """A job must not fail for good because a larger GPU is away for a moment."""
    return replace(node, state="up", gpus=tuple(replace(gpu, problem=None) for gpu in node.gpus))


class Reporter:
    def __init__(self, station: Station) -> None:
        self.station, self.store = station, station.store
        self._reported: list[tuple[Handle, float]] = []
        self._killed: set[str] = set()  # runs that had processes but no record
        self._since = time.time()

    def report(self, handle: Handle) -> None:
        run, ending = handle.run, handle.ending
        assert ending
        self.station.standing.superseded.pop(run.key, None)
        if ending.how in ("unseen", "unbegun"):
            self._put_back(run, ending)
            return
        log_dir = self.station.state.log_dir(run.token, run.job_id, run.attempt)
        setting = self._setting(run, ending)
        verdict = judge(run.job_id, run.spec, run.queue.request, run.tally, ending, setting)
        # What changes where the job goes next is learnt before it is queued again. Learning it twice does no harm.
        if verdict.floor_mib and run.queue.kind and run.teaches:
            queues.learn(self.store, run.queue.kind, partial(estimates.after_oom, floor_mib=verdict.floor_mib))
        if ending.how == "trial":
            queues.learn(self.store, run.queue.kind, partial(estimates.after_sighting, run=measurement(run)))
        success = (
            verdict.state == "succeeded"
            and run.teaches
            and not run.peak_unsure
            and run.meter.saw_work(run.spec.probe_s)
        )
        if success and run.claim.measuring:
            run.mem_mib, run.source = estimates.Estimate((run.meter.peak_mib,)).mib, "probe"
        attempt = run.as_attempt(ending, str(log_dir))
        if runs.finish(
            self.store, run.job_id, run.key, run.queue, verdict, attempt, run.source, handle.tail, run.samples
        ):
            self._note(run, verdict, setting)
            if success and run.spec.kind:
                change = partial(
                    estimates.after_success,
                    run=measurement(run),
                    seconds=ending.seconds,
                    had_whole_gpu=run.had_whole_gpu,
                )
                queues.learn(self.store, run.spec.kind, change)
        elif handle.foreign:
            log.warning(
                "job %d, unknown to Redis, ended with %s; its log is in %s", run.job_id, ending.exit_code, log_dir
            )
        with suppress(OSError):
            os.utime(log_dir)
        self._reported.append((self.station.handles.pop(run.key), time.monotonic()))
        handle.ending, handle.tail = replace(ending, tail=""), b""

    def _put_back(self, run: Run, ending: Ending) -> None:
        """Nothing of the job ran, so it was no attempt."""
        if ending.how == "unseen":
            self.station.standing.directory_gone(run.queue)
        elif run.claim.since > self._since:  # otherwise the last worker was killed as it launched
            self.station.standing.node_failed("cannot launch jobs: a supervisor ended before it began")
        runs.unclaim(self.store, run.job_id, run.key)
        log.info("job %d could not be launched, and is queued again", run.job_id)
        self.station.handles.pop(run.key).delete()

    def _setting(self, run: Run, ending: Ending) -> Setting:
        troubled = ending.how == "launch" or (ending.how == "exit" and ending.exit_code)
        known = nodes.read(self.store).nodes if troubled else []
        request = run.queue.request
        others = [node for node in known if node.name != self.station.name and not fit.node_closed(run.queue, node)]
        fits_elsewhere = fit.largest_card_mib(request, others) >= max(1, request.mem_mib or 0, run.meter.peak_mib)
        return Setting(
            node=self.station.name,
            other_node=fits_elsewhere if request.gpus else any(not fit.node_mismatch(request, n) for n in others),
            reserved_mib=run.claim.reserved_mib,
            measuring=run.claim.measuring,
            peak_mib=run.meter.peak_mib,
            alone=not run.shared,
            card_mib=run.card_mib,
            largest_mib=fit.largest_card_mib(request, map(_at_its_best, known)),
        )

    def _note(self, run: Run, verdict: Verdict, setting: Setting) -> None:
        outcome = "is queued again" if verdict.state == "queued" else verdict.state
        log.info("job %d %s%s", run.job_id, outcome, f": {verdict.reason}" if verdict.reason else "")
        if verdict.failure != "launch":
            self.station.standing.launched(run.queue.batch)
        elif self.station.standing.launch_failed(run.queue.batch, verdict.reason, setting.other_node):
            log.warning("this node leaves batch %d to others for a while: its launches fail here", run.queue.batch)

    def reconcile(self, pulse: Pulse) -> None:
        """Make Redis and this node agree. After Redis restarts, that covers what was reported just before."""
        station = self.station
        if pulse.redis_run != station.redis_run:
            while self._reported:
                handle = self._reported.pop()[0]
                if handle.folder.exists():
                    handle.check()
                station.handles[handle.run.key] = handle
            for handle in station.handles.values():
                handle.foreign = False
        for handle in sorted(station.handles.values(), key=lambda handle: handle.run.attempt):
            if handle.run.key in pulse.cancelled:
                handle.stop("cancel")
            elif handle.run.key not in pulse.running and not handle.foreign:
                self._announce(handle)
        for key in pulse.running.keys() - station.handles.keys():
            if kill_strays(key):
                self._killed.add(key)
            else:
                self._settle_unrecorded(pulse.running[key], key, pulse.now)
        station.redis_run = pulse.redis_run
        station.state.note_contact(self.store.address)
        too_old_at = time.monotonic() - KEEP_REPORTED_S
        while self._reported and (len(self._reported) > MOST_REPORTED or self._reported[0][1] < too_old_at):
            self._reported.pop(0)[0].delete()

    def _announce(self, handle: Handle) -> None:
        run = handle.run
        answer = runs.adopt(self.store, run.job_id, run.token, run.key, run.as_attempt(), run.memory)
        if handle.ending:
            return
        if answer == "superseded":
            if run.key not in self.station.standing.superseded:
                log.warning("job %d was settled while this node was away; ending its old run", run.job_id)
            self.station.standing.superseded[run.key] = run.queue.batch
            handle.stop("cancel")
        elif answer == "foreign":
            log.warning("Redis no longer has job %d (%s); it runs on to its end", run.job_id, run.spec.name)
            handle.foreign = True
        handle.update_claim(replace(run.claim, job=run.job_id if answer == "adopted" else None))

    def _settle_unrecorded(self, job_id: int, key: str, now: float) -> None:
        """A run is recorded before it is launched, so as a rule this is a claim whose reply was lost.

        But a power cut can take a record, and a Redis restored from an old copy can list a run that is long over.
        """
        state = self.station.state
        for record in jobs.read(self.store, [job_id]):
            wrote = any(state.log_dir(record.token, job_id, record.attempt).glob("*.log"))
            if not (wrote or state.rebooted or key in self._killed):
                runs.unclaim(self.store, job_id, key)
                continue
            started_at = record.started_at or now
            # The longest that it can have run, since a restart may destroy work.
            ending = Ending("lost", now - started_at, detail=f"{self.station.name} has no record of how it ended")
            runs.finish_lost(self.store, record, key, ending, Attempt(record.attempt, record.placements, started_at))
        self._killed.discard(key)
