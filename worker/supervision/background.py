"""Makes a job wait for the work that its shell has left in the background, and take on that work's failure."""

from __future__ import annotations

import signal
import time
from collections import deque

from . import helpers, processes
from .processes import JobProcess
from .status import Status
from .stopping import LINGER_S, NEVER
from .termination import fed_by_others

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

POLL_S = (0.2, 1)  # just after a process has been left, and later
BUSY_CORES = 0.1
BYTES_PER_CORE_S = 1 << 19  # writing this much counts as a second of computing, so a download is at work
YOUNG_S = 5  # a process that began this shortly before its parent ended is what that parent was run for
SERVER_IDLE_S = 30
COMPANION_S = 60  # a program that has idled beside the job for this long is a helper
PATIENCE_S = 600  # any other that idles for this long fails the job
DISMISSED = {128 + number for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL)}


class Leftover:
    """A process that has outlived its parent, with all those below it."""

    def __init__(self, tree: list[JobProcess], now: float) -> None:
        self.tree, self.left_at, root = tree, now, tree[0]
        self.name, self.age_s = helpers.shown_name(root), root.age_s
        self._counted_s = self._total_s()
        self._was_busy = self._counted_s >= BUSY_CORES * max(self.age_s, YOUNG_S)
        self._work = deque([(now, 0.0)])  # times, each with the seconds of work since it was left
        self._was_dying, self._handles_term = root.is_dying, root.handles(signal.SIGTERM)
        self._is_monitor = False
        self.needed_at = now  # when it last looked like more than a helper

    def _total_s(self) -> float:
        return sum(process.cpu_s + process.written_bytes / BYTES_PER_CORE_S for process in self.tree)

    def look(self, tree: list[JobProcess], is_fed: bool, loops: helpers.EndlessLoops, now: float) -> None:
        """Take in its processes as they are now. `is_fed` says that another process writes to its input."""
        self.tree, (last_at, work_s) = tree, self._work[-1]
        counted_s, self._counted_s = self._counted_s, self._total_s()
        waited_s = now - last_at if any(process.wants_to_run for process in tree) else 0  # for a core or a disk
        self._work.append((now, work_s + max(self._counted_s - counted_s, waited_s)))
        while self._work[1][0] < now - PATIENCE_S:
            self._work.popleft()
        self._is_monitor = self._is_monitor or loops.is_in_one(tree)
        if not (self._is_monitor or helpers.are_monitors(tree) or self._is_idle_helper(is_fed, loops, now)):
            self.needed_at = now

    def note_lost_reader(self) -> None:
        """`monitor | tee log & …; kill $!` ends only the reader, and leaves the monitor to die of its next line."""
        if self.age_s >= YOUNG_S and not self._was_busy and not any(map(helpers.may_await_work, self.tree)):
            self._is_monitor = True

    def _is_idle(self, span_s: float) -> bool:
        """Return whether it has hardly worked in its last `span_s` seconds, or since it was left if that is later."""
        now, work_s = self._work[-1]
        before_s = next(earlier_s for at, earlier_s in self._work if at >= now - span_s)
        return work_s - before_s < BUSY_CORES * max(LINGER_S, min(span_s, now - self.left_at))

    def _is_idle_helper(self, is_fed: bool, loops: helpers.EndlessLoops, now: float) -> bool:
        if not self._is_idle(SERVER_IDLE_S):
            self._was_busy = True
            return False
        if is_fed:  # it goes on for as long as its writer does, which is judged in its own right
            return True
        if now >= self.left_at + SERVER_IDLE_S and helpers.are_pool_workers(self.tree):  # nobody hands them tasks
            return True
        programs = helpers.programs(self.tree)
        if programs and all(helpers.listens(one) or loops.polls_for_ever(one) for one in programs):
            has_rested = now >= self.left_at + SERVER_IDLE_S and self.age_s >= YOUNG_S
            return has_rested or not self._was_busy
        is_companion = self.age_s >= COMPANION_S and not self._was_busy and programs == self.tree[:1]
        return is_companion and not any(map(helpers.may_await_work, self.tree))

    def is_stalled(self, now: float) -> bool:
        return now >= self.left_at + PATIENCE_S and self._is_idle(PATIENCE_S)

    def has_failed(self, exit_code: int, now: float) -> bool:
        """Return whether its exit code is a failure of the job's work, and not how a helper takes the job's end."""
        if not exit_code or self._is_monitor or helpers.status_is_no_verdict(self.tree[0]):
            return False
        since_s = now - self.left_at
        if exit_code in DISMISSED:  # scripts often end with `kill $!`
            return not (self._was_dying or since_s < (SERVER_IDLE_S if self._handles_term else LINGER_S))
        return self.age_s < YOUNG_S or since_s >= LINGER_S or (self._was_busy and not self._handles_term)


class BackgroundWork:
    """Holds the exit code of a shell that has succeeded back, so that limits and stops apply as before.

    `say` adds a line to the job's log.
    """

    def __init__(self, status: Status, is_wanted: bool, loops: helpers.EndlessLoops, say: Callable[[str], None]):
        self._status, self._loops, self._say = status, loops, say
        self._has_begun = not is_wanted
        self._leftovers: dict[int, Leftover] = {}
        self._announced: set[str] = set()
        self._changed_at = 0.0  # when a process last lost its parent
        self.due_at = NEVER

    @property
    def is_awaited(self) -> bool:
        return bool(self._status.fields.get("awaits_background"))

    def note_end(self, pid: int, exit_code: int) -> None:
        """Take the exit code of a process that has ended and is not yet collected."""
        self._begin()
        if not self.is_awaited:
            return
        now, self.due_at = time.monotonic(), 0
        leftover = self._leftovers.pop(pid, None) or Leftover([JobProcess(pid)], now)
        if leftover.has_failed(exit_code, now) and "failed_background" not in self._status.fields:
            self._status.save(failed_background=leftover.name, background_exit_code=exit_code)

    def carry_on(self, is_any_left: bool) -> None:
        """Look at what is left, and give the job its exit code if nothing is to be waited for any more."""
        self._begin()
        now = time.monotonic()
        if not self.is_awaited or (now < self.due_at and is_any_left):
            return
        self._look(processes.job_processes() if is_any_left else {}, now)
        leftovers = self._leftovers.values()
        needed = [one for one in leftovers if now < max(one.needed_at, self._changed_at) + LINGER_S]
        is_stopped = "stopped" in self._status.fields
        if not leftovers or (not is_stopped and all(one.is_stalled(now) for one in needed)):
            self._conclude(needed)
            return
        for one in needed:
            if one.needed_at >= one.left_at + LINGER_S and one.name not in self._announced:
                self._announced.add(one.name)
                self._say(f"waiting for {one.name}, which the job left in the background")
        self.due_at = now + POLL_S[now > self._changed_at + SERVER_IDLE_S]

    def _begin(self) -> None:
        """Begin to wait, if the shell has just succeeded. After a failure, what is left is only ended."""
        fields = self._status.fields
        if not self._has_begun and "exit_code" in fields:
            self._has_begun = True
            if not (fields["exit_code"] or fields.keys() & {"stopped", "warned_at", "awaits_background"}):
                del fields["exit_code"]
                self._status.save(awaits_background=True)
        if self.is_awaited and self.due_at == NEVER:
            self.due_at = 0

    def _look(self, found: dict[int, JobProcess], now: float) -> None:
        trees: dict[int, list[JobProcess]] = {}
        roots: dict[int, int] = {}
        for pid, process in found.items():
            roots[pid] = roots.get(process.parent, pid)
            trees.setdefault(roots[pid], []).append(process)
        if trees.keys() - self._leftovers.keys():
            self._changed_at = now
        self._leftovers = {pid: self._leftovers.get(pid) or Leftover(tree, now) for pid, tree in trees.items()}
        fed = fed_by_others(found)
        for pid in helpers.without_a_reader(found) & trees.keys() if found else ():
            self._leftovers[pid].note_lost_reader()
        for pid, leftover in self._leftovers.items():
            if found[pid].is_alive:
                leftover.look(trees[pid], pid in fed, self._loops, now)

    def _conclude(self, stalled: list[Leftover]) -> None:
        exit_code = self._status.fields.get("background_exit_code", 0)
        if stalled:
            self._status.save(stalled_background=stalled[0].name)
        self._status.save(awaits_background=False, exit_code=exit_code or int(bool(stalled)))
        self.due_at = NEVER
