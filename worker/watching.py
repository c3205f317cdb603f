"""Following what running jobs use: their reservations shrink and grow, and their kinds learn."""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

from gpuqueue.devices.processes import origin
from gpuqueue.scheduling import estimates
from gpuqueue.scheduling.estimates import Estimate, Measurement
from gpuqueue.scheduling.meter import GROWTH, is_shared, own_util
from gpuqueue.store import queues, runs
from gpuqueue.store.connection import Store
from gpuqueue.worker.inventory import Inventory
from gpuqueue.worker.run import Handle, Run

MOST_SAMPLES = 120
LONGEST_INTERVAL_S = 3  # a longer gap between looks was not watched
PROGRESS_EVERY_S = (1, 15)  # when a figure changed; when only the samples did
MEASURING = "measuring"


def measurement(run: Run) -> Measurement:
    return Measurement(run.queue.batch, run.meter.peak_mib, run.given_mib, run.meter.util, run.meter.ram_mib)


def sample(handle: Handle, inventory: Inventory, strays: Mapping[str, int]) -> None:
    run, now = handle.run, time.monotonic()
    seconds, handle.sampled_at = min(LONGEST_INTERVAL_S, now - handle.sampled_at), now
    gpus = [gpu for uuid in run.placement.uuids if (gpu := inventory.gpus.get(uuid)) and not gpu.problem]
    if not gpus:
        return
    used_mib = max((claim.used_mib for gpu in gpus for claim in gpu.claims if claim.key == run.key), default=0)
    # A job that has just died holds nothing, and what is there by then says nothing about it.
    if used_mib or not run.meter.peak_mib:
        run.shared = any(is_shared(gpu, run.key) for gpu in gpus)
        handle.pids = {process.pid for gpu in gpus for process in gpu.processes if process.claim == run.key}
    run.used_mib = used_mib
    blind = [gpu for gpu in gpus if run.key in inventory.usage[gpu.uuid].guessed and len(gpu.claims) > 1]
    if blind and not run.claim.measuring:
        # Only the sum over the GPU's jobs is known. If they are of one kind, one of them holds at least the mean.
        run.peak_unsure, claims = True, blind[0].claims
        alike = run.claim.kind and all(claim.kind == run.claim.kind for claim in claims)
        used_mib = sum(claim.used_mib for claim in claims) // len(claims) if alike else 0
    utils = [util for gpu in gpus if (util := own_util(gpu, run.key, run.meter.util_before)) is not None]
    # Compute is told apart well enough to see that a probe works, but its share only while nothing else starts or ends.
    run.meter.sample(seconds, used_mib, max(utils, default=None), exact=run.claim.measuring or not run.shared)
    run.meter.ram_mib = max(run.meter.ram_mib, sum(inventory.usage[gpu.uuid].ram_mib(run.key) for gpu in gpus))
    _adjust(handle)
    _note_sample(run, run.used_mib)
    stray = strays.get(run.key)
    handle.note = f"also uses GPU {stray}, which it was not given" if stray is not None else ""


def last_look(handle: Handle, inventory: Inventory) -> None:
    """A neighbour that came between two looks may be why the job has just run out of memory."""
    gpus = (gpu for uuid in handle.run.placement.uuids if (gpu := inventory.gpus.get(uuid)))
    sighted = (gpu for gpu in gpus if gpu.claims or any(process.user for process in gpu.processes))
    handle.run.shared |= any(is_shared(gpu, handle.run.key, handle.pids) for gpu in sighted)


def _adjust(handle: Handle) -> None:
    run, claim, peak_mib = handle.run, handle.run.claim, handle.run.meter.peak_mib
    request = run.queue.request
    with_margin_mib = min(math.ceil(peak_mib * estimates.PROVISIONAL_MARGIN), run.card_mib)
    if claim.measuring and run.meter.settled(run.spec.probe_s):
        run.mem_mib, run.source = with_margin_mib, "probe"
        claim = replace(claim, measuring=False)
        if run.trial:
            handle.stop("trial")
        elif not request.whole and not request.alone:
            claim = replace(claim, whole=False, reserved_mib=with_margin_mib)
    elif not claim.whole:
        if request.mem_mib is None and peak_mib * estimates.CONFIRMED_MARGIN > claim.reserved_mib * GROWTH:
            run.mem_mib = max(claim.reserved_mib, with_margin_mib)
            claim = replace(claim, reserved_mib=run.mem_mib)
        claim = replace(claim, reserved_mib=max(claim.reserved_mib, peak_mib))
    util = run.meter.util
    if util is not None and (claim.util is None or abs(util - claim.util) > 5):
        claim = replace(claim, util=util)
    handle.update_claim(claim)


def _note_sample(run: Run, used_mib: int) -> None:
    """A bounded series over the whole run. Thinning keeps the higher of each pair, so no peak is lost."""
    elapsed_s, samples = round(time.time() - run.claim.since, 1), run.samples
    if samples and elapsed_s - samples[-1][0] < max(1, elapsed_s / MOST_SAMPLES * 2):
        samples[-1][1] = max(samples[-1][1], used_mib)
        return
    samples.append([elapsed_s, used_mib, run.claim.reserved_mib])
    if len(samples) > MOST_SAMPLES:
        gaps = {index: samples[index + 1][0] - samples[index - 1][0] for index in range(1, len(samples) - 1)}
        index = min(gaps, key=gaps.__getitem__)
        samples[index - 1][1] = max(samples[index - 1][1], samples.pop(index)[1])


class Strays:
    """Finds runs on GPUs that they were not given."""

    def __init__(self) -> None:
        self._runs: dict[int, str | None] = {}

    def find(self, inventory: Inventory) -> dict[str, int]:
        """A GPU's index, by run."""
        unclaimed = {p.pid: g.index for g in inventory.gpus.values() for p in g.processes if p.user and not p.claim}
        self._runs = {pid: self._runs[pid] if pid in self._runs else origin(pid).run_uid for pid in unclaimed}
        return {run: unclaimed[pid] for pid, run in self._runs.items() if run}


class Teacher:
    """Tells Redis what the running jobs show, and applies what other jobs of their kinds have shown."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._known: dict[str, Estimate] = {}

    def refresh(self, handles: Iterable[Handle]) -> None:
        self._known = queues.estimates(self.store, {handle.run.queue.kind for handle in handles} - {""})

    def teach(self, handle: Handle) -> bool:
        """True if its kind's estimate changed."""
        run, taught = handle.run, False
        if run.queue.kind and run.teaches and not run.claim.measuring:
            known = self._known.get(run.queue.kind, Estimate())
            if taught := run.meter.peak_mib > known.peak_mib * GROWTH and bool(known.peak_mib or run.source == "probe"):
                change = partial(estimates.after_sighting, run=measurement(run))
                known = self._known[run.queue.kind] = queues.learn(self.store, run.queue.kind, change)
            # A job that grows raises its whole kind, those that already run too.
            if not run.claim.whole and known.peak_mib > run.claim.reserved_mib:
                run.mem_mib = min(known.mib or 0, run.card_mib)
                handle.update_claim(replace(run.claim, reserved_mib=run.mem_mib))
        self._send_progress(handle)
        return taught

    def _send_progress(self, handle: Handle) -> None:
        run, (told, told_at), now = handle.run, handle.told, time.monotonic()
        note = handle.note or (MEASURING if run.claim.measuring else "")
        changed = told != (run.memory, note)
        if run.samples and now - told_at >= PROGRESS_EVERY_S[0 if changed else 1]:
            runs.progress(self.store, run.job_id, run.key, run.memory, note, run.samples)
            handle.told = ((run.memory, note), now)
