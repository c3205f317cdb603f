"""Works out which of a group of processes get a signal, and sends them TERM in the right order."""

import signal
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from .processes import DATA_LOADERS, JobProcess

DRAIN_S = 0.5  # time for a pipe's reader to end by itself, once its writers have

Group = Mapping[int, JobProcess]  # by their ids, parents first


def ancestors(group: Group, pids: Iterable[int]) -> set[int]:
    """Return those of the processes that are above any of these."""
    found = set()
    for pid in pids:
        while (pid := group[pid].parent) in group and pid not in found:
            found.add(pid)
    return found


def fed_by_others(group: Group) -> set[int]:
    """Return those of the processes whose input another of them writes to."""
    writers = Counter(pipe for process in group.values() for pipe in set(process.writes))
    return {pid for pid, one in group.items() if one.reads and writers[one.reads] > (one.reads in one.writes)}


def _helpers(group: Group, number: int) -> set[int]:
    """Return those of the processes whose parent handles the signal for them."""
    return {pid for pid, one in group.items() if one.parent in group and one.helps(group[one.parent], number)}


def _needed_for_saving(group: Group) -> set[int]:
    """Return those of the processes that another needs in order to save its work.

    Without the reader of its output, it would die of a broken pipe at its next line.
    """
    needed = fed_by_others(group) | _helpers(group, signal.SIGTERM)
    runtimes = {pid for pid, process in group.items() if process.is_runtime}
    return needed | runtimes if group.keys() - needed - runtimes else needed


def listening_for(group: Group, number: int) -> list[int]:
    """Return those of the processes that a warning signal is meant for. It would kill the others."""
    spared = _helpers(group, number) | {pid for pid, process in group.items() if process.name in DATA_LOADERS}
    return [pid for pid, process in group.items() if process.listens_for(number) and pid not in spared]


def _may_save(process: JobProcess) -> bool:
    if process.is_shell or process.is_runtime or process.is_init:
        return process.listens_for(signal.SIGTERM)
    return process.outlives(signal.SIGTERM)


class Termination:
    """Sends TERM once to each process that a group has now: first to its programs, then to those that served them.

    A container ends with its first process. So in one, the processes above a program that saves come after it too, and
    the shells among them are paused meanwhile, or they would go on to their next command.
    """

    def __init__(
        self, find: Callable[[], Group], send: Callable[[Sequence[JobProcess], int], None], is_container: bool = False
    ) -> None:
        self._find, self._send = find, send
        group = find()
        self.due_at = dict.fromkeys(group, 0.0)
        self._seen = set(group)
        self._savers = {pid for pid, process in group.items() if process.is_alive and _may_save(process)}
        above = ancestors(group, self._savers) - self._savers
        self._carriers = {pid for pid in above if is_container or group[pid].is_in_container}
        send([group[pid] for pid in self._carriers if group[pid].is_shell], signal.SIGSTOP)

    @property
    def is_over(self) -> bool:
        """Return whether every process has had its TERM, and none is still saving."""
        return not self.due_at and not self._savers

    def carry_on(self) -> None:
        now, alive = time.monotonic(), self._find()
        self._savers = {pid for pid in self._savers & alive.keys() if alive[pid].is_alive}
        self._add_late_keepers(alive)
        carrying = self._carriers & ancestors(alive, self._savers)
        self.due_at |= dict.fromkeys(self.due_at.keys() & (_needed_for_saving(alive) | carrying), now + DRAIN_S)
        due = [process for pid, process in alive.items() if self.due_at.get(pid, now + 1) <= now]
        self.due_at = {pid: at for pid, at in self.due_at.items() if pid in alive and at > now}
        # The kernel keeps a TERM from a container's first process, unless that has a handler.
        deaf = [process for process in due if process.is_init and not process.handles(signal.SIGTERM)]
        others = [process for process in due if process not in deaf]
        self._send(deaf, signal.SIGKILL)
        self._send(others, signal.SIGTERM)
        paused = [alive[pid] for pid in self.due_at.keys() - self._carriers if alive[pid].is_paused]
        self._send(others + paused, signal.SIGCONT)

    def _add_late_keepers(self, alive: Group) -> None:
        """Take in the keepers of containers that were just being started, unless one is a part of a save."""
        for pid in [pid for pid, process in alive.items() if process.is_keeper and pid not in self._seen]:
            self._seen.add(pid)
            if self._savers.isdisjoint(ancestors(alive, [pid])):
                self.due_at[pid] = 0.0
