"""Makes up the traces of a large sweep, and checks them as a worker does."""

import itertools
import time
from collections import deque

from gpuqueue.files import conflicts, packing
from gpuqueue.files.history import History
from gpuqueue.files.records import A_FOLDER, ABSENT, Record, Stamp, Use
from gpuqueue.files.tracer import Tracer
from gpuqueue.files.traces import OPEN, Run, Trace, ended

ROOT = "/home/ann/project"
AT_ONCE = 8
STEP_NS = 10**7


class Sweep:
    """Each job has its own outputs. All share a download, a results table, an args.json and a log."""

    def __init__(self):
        self.now_ns = 1_700_000_000 * 10**9
        self._stamps = {}
        self._records = []

    def begin(self, job_id):
        """Return the records of a job's start."""
        self._see(Use.READ, "train.py", Stamp(4000, 1))
        if not self._is_there("data/train.npz"):
            self._make_folder("data")
            self._write("data/train.npz", digest=1)
        self._see(Use.READ, "data/train.npz", self._stamps["data/train.npz"])
        self._write("args.json", digest=2 * job_id + 1)
        self._append("train.log")
        self._make_folder("runs")
        self._make_folder(f"runs/seed{job_id}")
        self._write(f"runs/seed{job_id}/config.json", digest=2 * job_id + 1)
        return self._take_records()

    def finish(self, job_id):
        """Return the records of the rest of it."""
        for name in ("epoch1.pt", "epoch2.pt", "best.pt", "metrics.json"):
            self._write(f"runs/seed{job_id}/{name}", digest=2 * job_id + 1)
        self._see(Use.READ, best := f"runs/seed{job_id}/best.pt", self._stamps[best])
        self._append("train.log")
        self._is_there("results.csv")
        self._append("results.csv")
        return self._take_records()

    def _take_records(self):
        records, self._records = self._records, []
        return records

    def _note(self, use, stamp, text):
        self.now_ns += STEP_NS
        self._records.append(Record(use, self.now_ns, stamp, text))

    def _see(self, use, name, stamp=ABSENT):
        self._note(use, stamp, f"{ROOT}/{name}")

    def _is_there(self, name):
        self._see(Use.LOOK if name in self._stamps else Use.MISS, name)
        return name in self._stamps

    def _make_folder(self, name):
        if not self._is_there(name):
            self._see(Use.MAKE_FOLDER, name)
            self._stamps[name] = Stamp(A_FOLDER)

    def _write(self, name, digest):
        self._change(Use.WRITE, name, 1000, digest)

    def _append(self, name):
        self._change(Use.APPEND, name, self._stamps.get(name, Stamp(0)).size + 40, 0)

    def _change(self, use, name, size, digest):
        self._see(use if name in self._stamps or use == Use.APPEND else Use.MAKE, name, self._stamps.get(name, ABSENT))
        self._stamps[name] = Stamp(size, self.now_ns)
        self._note(Use.CLOSE, self._stamps[name], f"{self.now_ns} {digest}")


def stored_traces(ids):
    """Yield what workers store while the jobs run in this order: a trace soon after each start, and one at each end."""
    sweep, running = Sweep(), deque()
    for job_id in itertools.chain(ids, [None] * AT_ONCE):
        if running and (len(running) == AT_ONCE or job_id is None):
            oldest, started_at, tracer = running.popleft()
            tracer.add(sweep.finish(oldest))
            yield oldest, started_at, packing.pack(Trace(tracer.uses(), sweep.now_ns / 1e9), None, "")
        if job_id is not None:
            started_at, tracer = sweep.now_ns / 1e9, Tracer([ROOT])
            tracer.add(sweep.begin(job_id))
            running.append((job_id, started_at, tracer))
            yield job_id, started_at, packing.pack(Trace(tracer.uses()), None, "")


def check(ids, limit_s):
    """Return the CPU seconds of checking, how many jobs were checked within the limit, and those to be run again."""
    history, seconds, count, found = History(), 0, 0, []
    for job_id, started_at, packed in stored_traces(ids):
        began = time.process_time()
        trace = packing.unpack(packed)
        uses = ended(trace.uses, trace.ended_at) if trace.ended_at else trace.uses
        history.replace(job_id, Run(job_id, uses, started_at, trace.ended_at or OPEN))
        found += conflicts.of_job(history, job_id)
        count += bool(trace.ended_at)
        if count == len(ids):
            found += conflicts.in_final_files(history)
        seconds += time.process_time() - began
        if seconds > limit_s:
            break
    return seconds, count, {conflict.job for conflict in found}
