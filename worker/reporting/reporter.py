"""Carries out the effects that need Redis, and tells it what the running attempts use."""

import logging
import os
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from gpuqueue.attempts import lessons
from gpuqueue.attempts.effects import Learn, PutBack, Report, StepAside
from gpuqueue.attempts.events import Hindrance
from gpuqueue.attempts.live import Ended, Listing, LiveAttempt
from gpuqueue.attempts.outcomes import Cause, Ending, RunConditions, Verdict, judge
from gpuqueue.memory import estimates
from gpuqueue.memory.estimates import Estimate
from gpuqueue.model.states import JobState
from gpuqueue.model.stops import StopReason
from gpuqueue.store import attempts, jobs, nodes, queues
from gpuqueue.store.connection import Store
from gpuqueue.worker.files.checking import OrderCheck
from gpuqueue.worker.files.premises import PremiseCheck
from gpuqueue.worker.files.tracing import Tracing
from gpuqueue.worker.folder import WorkerFolder
from gpuqueue.worker.node.cards import CardHealth
from gpuqueue.worker.node.driver import DriverHealth
from gpuqueue.worker.node.refusals import Refusals
from gpuqueue.worker.reporting.conditions import conditions_of
from gpuqueue.worker.running.attempts import LiveAttempts

KEEP_REPORTED_S, MAX_REPORTED = 600, 200  # outcomes are kept for a while, in case Redis loses its last writes
PROGRESS_EVERY_S = (1, 15)  # when a figure has changed; when only the samples have

log = logging.getLogger("gpuqueue.worker")


class Reporter:
    def __init__(
        self,
        store: Store,
        folder: WorkerFolder,
        live: LiveAttempts,
        refusals: Refusals,
        cards: CardHealth,
        driver: DriverHealth,
        tracing: Tracing,
    ) -> None:
        self._store, self._folder, self._live, self._refusals = store, folder, live, refusals
        self._cards, self._driver = cards, driver
        self._tracing, self._order = tracing, OrderCheck(store, folder.id)
        self._premises = PremiseCheck(store, folder.id)
        self._reported: deque[tuple[str, float]] = deque()  # keys, with when
        self._told: dict[str, tuple[object, float]] = {}  # the progress that Redis last heard, and when

    def send_outbox(self) -> bool:
        """Return whether there was anything to send. What Redis does not take stays for the next time."""
        entries = sorted(self._live.outbox, key=lambda entry: self._live[entry[0]].attempt)
        for key, message in entries:
            match message:
                case Learn():
                    self._learn(self._live[key])
                case Report():
                    if not self._tracing.read_rest(self._live[key]):
                        break  # very many records are read over several turns, so that the worker goes on answering
                    self._report(self._live[key])
                case PutBack():
                    self._put_back(self._live[key], message)
                case StepAside():
                    self._step_aside(self._live[key], message)
            self._live.outbox.pop((key, message), None)
        return bool(entries)

    def send_progress(self) -> None:
        now = time.monotonic()
        for attempt in self._live.under_way():
            memory = (attempt.mem_mib, attempt.source, attempt.meter.peak_mib, attempt.meter.ram_mib)
            figures = (memory, attempt.note, attempt.pid, attempt.compute.mean is None)
            told, told_at = self._told.get(attempt.key, (None, 0))
            is_due = now - told_at >= PROGRESS_EVERY_S[figures == told]
            has_news = attempt.samples or attempt.note or attempt.pid or told
            if is_due and has_news and attempt.listing is Listing.ADOPTED:
                log_dir = self._folder.log_dir(attempt.token, attempt.job_id, attempt.attempt)
                attempts.progress(self._store, attempt, str(log_dir))
                self._told[attempt.key] = (figures, now)

    def note_good_starts(self, attempts: Iterable[LiveAttempt]) -> None:
        """Let the attempts that have got going clear the driver and their cards of suspicion."""
        for attempt in attempts:
            if attempt.meter.peak_mib:
                self._driver.served(attempt.claim.since)
            if attempt.started_up:
                self._cards.started_up(attempt)

    def send_traces(self, at_once: bool) -> None:
        """Tell Redis what the running attempts have done with files, and check their order."""
        for attempt in self._tracing.send_running(self._live.under_way(), at_once):
            self._order.check(attempt)

    def read_estimates(self) -> None:
        """Let the running attempts hear what others of their kinds have shown."""
        kinds = {attempt.queue.kind for attempt in self._live.under_way()} - {""}
        known = queues.estimates(self._store, kinds)
        for kind in kinds:
            self._live.tell_estimate(kind, known.get(kind, Estimate()))

    def report_again(self) -> None:
        """Take the recent outcomes up again, for a Redis that has restarted."""
        self._tracing.send_all_again()
        self._order.forget_all()
        while self._reported:
            self._live.recover(self._folder.attempt_dir(self._reported.pop()[0]))

    def drop_old_outcomes(self) -> None:
        too_old_at = time.monotonic() - KEEP_REPORTED_S
        while self._reported and (len(self._reported) > MAX_REPORTED or self._reported[0][1] < too_old_at):
            self._folder.remove_attempt(self._reported.popleft()[0])

    def _learn(self, attempt: LiveAttempt) -> None:
        self._teach(attempt, lessons.of_sighting(attempt))

    def _teach(self, attempt: LiveAttempt, lesson: lessons.Lesson) -> None:
        """Change the estimate of the attempt's kind, and tell the running attempts of that kind."""
        kind = attempt.queue.kind or attempt.spec.kind
        self._live.tell_estimate(kind, queues.learn(self._store, kind, lesson, attempt.queue.signature))

    def _report(self, attempt: LiveAttempt) -> None:
        assert isinstance(attempt.state, Ended)
        ending, kind = attempt.state.ending, attempt.queue.kind
        log_dir = self._folder.log_dir(attempt.token, attempt.job_id, attempt.attempt)
        troubled = ending.how is Cause.LAUNCH or (ending.how is Cause.EXIT and ending.exit_code)
        driver_is_cleared = self._driver.blames(attempt.queue.batch, attempt.claim.since)
        where = conditions_of(attempt, nodes.read(self._store).nodes if troubled else [], driver_is_cleared)
        verdict = judge(attempt.job_id, attempt.spec, attempt.queue.request, attempt.tally, ending, where)
        # What changes where the job goes next is learnt before it is queued again. Learning it twice does no harm.
        if lesson := lessons.of_lack_of_memory(attempt, ending, verdict):
            queues.learn(self._store, kind, lesson, attempt.queue.signature)
        if verdict.no_kernels and attempt.spec.kind:
            queues.learn(self._store, attempt.spec.kind, partial(estimates.after_missing_kernels, model=attempt.model))
        if ending.how is StopReason.TRIAL:
            self._learn(attempt)
        succeeded = verdict.state == JobState.SUCCEEDED
        if succeeded and attempt.is_sound_measurement and attempt.claim.measuring:
            mem_mib = min(Estimate((attempt.meter.peak_mib,)).mib or 0, attempt.card_mib)
            attempt = replace(attempt, mem_mib=mem_mib or None, source="probe")
        if self._tracing.send_last(attempt):
            self._order.check(attempt)
        if verdict.state != JobState.QUEUED:
            self._premises.check(attempt)
        summary = attempt.summary(str(log_dir))
        outcome = (verdict, summary, ending, attempt.source, attempt.findings.written)
        if attempts.finish(self._store, attempt.job_id, attempt.key, attempt.queue, *outcome):
            self._note(attempt, verdict, where)
            if succeeded and (lesson := lessons.of_success(attempt, self._whole_seconds(attempt, ending))):
                self._teach(attempt, lesson)
        elif attempt.listing is Listing.FOREIGN:
            text = "job %d, unknown to Redis, ended with %s; its log is in %s"
            log.warning(text, attempt.job_id, ending.exit_code, log_dir)
        with suppress(OSError):
            os.utime(log_dir)  # if Redis loses the batch, its logs are kept for a time from now
        self._remove(attempt.key)
        self._reported.append((attempt.key, time.monotonic()))

    def _whole_seconds(self, attempt: LiveAttempt, ending: Ending) -> float:
        """Return how long the job's work took. The last attempt of a resumable job has done only the rest of it."""
        if attempt.spec.resumable:
            return sum(earlier.seconds for earlier in jobs.attempts(self._store, attempt.job_id))
        return ending.seconds

    def _put_back(self, attempt: LiveAttempt, why: PutBack) -> None:
        queue = attempt.queue
        if why.hindrance is Hindrance.NO_ANSWER:
            # A queue of its own keeps the job from holding up those behind it.
            queue = replace(queue, hung_path=why.detail)
        elif why.hindrance is Hindrance.AWAITED:
            queue = replace(queue, awaited=why.awaited)
            self._refusals.no_answer(queue, why.detail)
        else:
            self._step_aside(attempt, why)
        hold_reason = why.detail if why.hindrance is Hindrance.EDITED else ""
        attempts.unclaim(self._store, attempt.job_id, attempt.key, queue, hold_reason)
        log.info("job %d could not be launched, and is %s", attempt.job_id, "held" if hold_reason else "queued again")
        self._remove(attempt.key)
        self._folder.remove_attempt(attempt.key)

    def _step_aside(self, attempt: LiveAttempt, why: PutBack | StepAside) -> None:
        if why.hindrance is Hindrance.NODE:
            self._refusals.node_failed(why.detail)
        elif why.hindrance in (Hindrance.DIRECTORY, Hindrance.NO_ANSWER):
            self._refusals.directory_gone(attempt.queue)

    def _remove(self, key: str) -> None:
        self._live.remove(key)
        self._told.pop(key, None)
        self._tracing.forget(key)

    def _note(self, attempt: LiveAttempt, verdict: Verdict, where: RunConditions) -> None:
        outcome: str = "is queued again" if verdict.state == JobState.QUEUED else verdict.state
        if attempt.has_peers:
            outcome = f"has ended its rank {attempt.rank}"
        log.info("job %d %s%s", attempt.job_id, outcome, f": {verdict.reason}" if verdict.reason else "")
        self._note_fault(attempt, verdict, where)
        self.note_good_starts([attempt])
        if verdict.state == JobState.SUCCEEDED and attempt.meter.peak_mib:  # even if too short to be seen at work
            self._cards.started_up(attempt)

    def _note_fault(self, attempt: LiveAttempt, verdict: Verdict, where: RunConditions) -> None:
        """Count a failure against the card, the driver or the node, whichever may be at fault."""
        is_moved = verdict.tally.card_errors > attempt.tally.card_errors
        if verdict.card_error or verdict.driver_error:
            self._driver.check_soon()
        if verdict.driver_error and not is_moved and not where.driver_is_cleared:
            self._driver.failed(attempt.queue.batch, verdict.driver_error)
        elif verdict.card_error:
            self._cards.failed(attempt, verdict.reason, is_moved, where.unpaused_cards)
        elif verdict.failure != "launch":
            self._refusals.launched(attempt.queue.batch)
        elif not verdict.no_kernels:
            self._refusals.launch_failed(attempt.queue.batch, verdict.reason, where.other_node)
