"""Works out how much of a GPU each claim has taken."""

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import replace

from gpuqueue.devices.desktop import may_be_windows
from gpuqueue.devices.processes import Origin, origin
from gpuqueue.model.gpus import Claim, Gpu, Process

OUTSIDER_MIB = 1024  # less than this, with no process to show for it, may be the driver's own
NOISE_MIB = 32  # the figure of an idle GPU moves a little
READINGS_TO_BELIEVE = 2  # processes and memory are read apart, so one odd reading proves nothing
UNLISTED = -1  # stands in for a pid, for the memory that no listed process holds


class ClaimTracker:
    """Works out, from one GPU's successive readings, how much memory each claim on it uses.

    In containers and under WSL the driver gives no figure for any process of this machine. The tracker is then blind,
    and guesses from changes in the GPU's total. `guessed` has the keys of the claims whose `used_mib` is a guess.

    Inside a container the driver may also leave out the processes of other containers, whose memory is then unlisted.
    """

    def __init__(self) -> None:
        self.guessed: set[str] = set()
        self._reading: Gpu | None = None
        self._origins: dict[int, Origin] = {}
        self._processes: tuple[Process, ...] = ()
        self._sighted = False
        self._blind_readings = 0
        self._shares = _Shares()
        self._unlisted_mib: deque[int] = deque(maxlen=READINGS_TO_BELIEVE)
        self._unexplained = _Unexplained()

    def attach(self, gpu: Gpu, claims: Sequence[Claim], mine: Collection[str] = ()) -> Gpu:
        """Return the reading with `claims`, `outsiders` and each process's claim. Only `mine` get guessed figures."""
        if gpu.sliced:
            return gpu  # what it holds belongs to its slices
        fresh, self._reading = gpu is not self._reading, gpu
        if fresh:
            self._origins = {p.pid: self._origins.get(p.pid) or origin(p.pid) for p in gpu.processes if _local(p)}
        self._processes = tuple(self._with_claim(process, claims) for process in gpu.processes)
        used = {claim.key: sum(p.mem_mib or 0 for p in self._processes if p.claim == claim.key) for claim in claims}
        computing = [process for process in self._processes if not process.graphics]
        self._sighted |= any(_local(process) and process.mem_mib for process in computing)
        outsiders = any(not p.claim and (_local(p) or self._sighted or not claims) for p in computing)

        if fresh:
            self._unlisted_mib.append(_unlisted_mib(gpu))
        unlisted_mib = min(self._unlisted_mib)
        unexplained = self._unexplained.follow(self._processes, unlisted_mib, [c.key for c in claims if c.key in mine])

        self.guessed = set()
        if not self._sighted and gpu.used_mib is not None:
            hidden_mib = gpu.used_mib - sum(p.mem_mib or 0 for p in self._processes if p.graphics)
            own = sorted((claim for claim in claims if claim.key in mine), key=lambda claim: claim.since)
            self._shares.follow(hidden_mib, own, fresh)
            if fresh and self._blind_readings < READINGS_TO_BELIEVE:
                self._blind_readings = self._blind_readings + 1 if self._shares.total_mib > NOISE_MIB else 0
            if self._blind_readings >= READINGS_TO_BELIEVE:
                self.guessed = {claim.key for claim in own}
                used |= self._shares.mib
            theirs_mib = sum(claim.reserved_mib for claim in claims if claim.key not in mine)
            unlisted_mib = hidden_mib - self._shares.total_mib - theirs_mib
        elif unlisted_mib:
            # A claim with no listed process may be that of a worker in another container.
            unlisted_mib -= sum(claim.reserved_mib for claim in claims if claim.key not in mine and not used[claim.key])
        if unlisted_mib <= OUTSIDER_MIB or may_be_windows(gpu, unlisted_mib, bool(claims)):
            unlisted_mib = 0

        filled = tuple(replace(c, used_mib=used[c.key], unexplained_mib=unexplained.get(c.key, 0)) for c in claims)
        outsiders |= unlisted_mib > 0
        return replace(gpu, processes=self._processes, claims=filled, outsiders=outsiders, unlisted_mib=unlisted_mib)

    def resume(self, key: str, used_mib: int) -> None:
        """Start from what a claim held before the worker restarted, which a blind tracker cannot work out."""
        self._shares.mib[key] = used_mib

    def _with_claim(self, process: Process, claims: Sequence[Claim]) -> Process:
        source = self._origins.get(process.pid, Origin(None, ()))
        run_uid, leaders = source.run_uid, source.leaders
        by_pid = {claim.pid: claim for claim in claims}
        named = [claim for claim in claims if claim.key == run_uid]
        found = named or [by_pid[pid] for pid in leaders if pid in by_pid]
        # A job that renders is no desktop.
        return replace(process, claim=found[0].key, job=found[0].job, graphics=False) if found else process


def _local(process: Process) -> bool:
    return process.user is not None


def _unlisted_mib(gpu: Gpu) -> int:
    """Return the used memory that no listed process holds, or 0 if a computation's figure is missing."""
    if any(process.mem_mib is None and not process.graphics for process in gpu.processes):
        return 0
    return max(0, (gpu.used_mib or 0) - sum(process.mem_mib or 0 for process in gpu.processes))


class _Unexplained:
    """Follows how much memory has appeared on a GPU under no claim, since each claim there began.

    Such memory may be the job's own, held by a process that cannot be tied to it, such as a daemon's child. Each holder
    is followed apart, so that one which leaves does not hide one which comes.
    """

    def __init__(self) -> None:
        self._held: dict[int, int] = {}  # by pid; empty at first, so a job that a new worker takes up has all as new
        self._lowest: dict[str, dict[int, int]] = {}  # by claim key and pid: the least held since the claim began
        self._explained: set[int] = set()  # the driver lists a job's process for a moment after its claim has ended

    def follow(self, processes: Sequence[Process], unlisted_mib: int, keys: Collection[str]) -> dict[str, int]:
        """Take in one reading, and return the MiB for each key."""
        self._explained = {p.pid for p in processes if p.claim or p.pid in self._explained}
        held = {p.pid: p.mem_mib or 0 for p in processes if p.pid not in self._explained} | {UNLISTED: unlisted_mib}
        before = {key: self._lowest.get(key, self._held) for key in keys}
        self._lowest = {key: {pid: min(mib, before[key].get(pid, 0)) for pid, mib in held.items()} for key in keys}
        self._held = held
        return {key: sum(held.values()) - sum(lowest.values()) for key, lowest in self._lowest.items()}


class _Shares:
    """Divides the changes in a GPU's used memory among its claims. Each share is a guess, but their sum is exact."""

    def __init__(self) -> None:
        self.mib: dict[str, int] = {}
        self._last_mib: int | None = None
        self._left_mib = 0  # shares of ended claims, which the next readings should show as freed
        self._left_readings = 0

    @property
    def total_mib(self) -> int:
        return sum(self.mib.values()) + self._left_mib

    def follow(self, hidden_mib: int, oldest_first: Sequence[Claim], fresh: bool) -> None:
        kept = {claim.key: self.mib.pop(claim.key, 0) for claim in oldest_first}
        if ended_mib := sum(self.mib.values()):
            self._left_mib, self._left_readings = self._left_mib + ended_mib, 0
        self.mib = kept
        if not fresh:
            return
        change_mib, self._last_mib = 0 if self._last_mib is None else hidden_mib - self._last_mib, hidden_mib
        if change_mib > 0:
            self._give(change_mib, oldest_first[::-1])
        else:
            self._take(-change_mib, oldest_first[::-1])
        self._left_readings += 1
        if self._left_mib and self._left_readings >= READINGS_TO_BELIEVE:
            self._give(self._left_mib, oldest_first)  # it was not freed, so it had been theirs all along
            self._left_mib = 0

    def _give(self, mib: int, claims: Sequence[Claim]) -> None:
        for claim in claims:
            part = min(mib, max(0, claim.reserved_mib - self.mib[claim.key]))
            self.mib[claim.key] += part
            mib -= part
        if claims:
            self.mib[claims[0].key] += mib

    def _take(self, mib: int, claims: Sequence[Claim]) -> None:
        part = min(mib, self._left_mib)
        self._left_mib -= part
        mib -= part
        for claim in claims:
            part = min(mib, self.mib[claim.key])
            self.mib[claim.key] -= part
            mib -= part
