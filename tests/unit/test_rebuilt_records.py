"""An attempt whose record is lost is made again from Redis and the ledger."""

import msgspec

from gpuqueue.attempts import trials
from gpuqueue.model import codec
from gpuqueue.model.gpus import Claim, Gpu
from gpuqueue.model.jobs import Placement, Queue, Request, Spec
from gpuqueue.store.jobs import Record
from gpuqueue.worker.running.records import rebuild


def rebuilt(*claims, **options):
    stored = {"id": 1, "batch": 1, "user": "ann", "token": "", "state": "running", "attempt": 1, "run": "key"}
    stored |= {"origin": "", "status": "started", "started": 100, "spec": codec.dumps(Spec("train", "/", **options))}
    stored["placements"] = codec.dumps([Placement("a", "a", uuids=("a:0",))])
    queue, gpu = Queue(1, Request("ann"), kind="k"), Gpu(0, "a:0", total_mib=1024, claims=claims)
    return rebuild("key", msgspec.convert(stored, Record), queue, [gpu])


def test_without_the_ledger_the_scheduler_still_knows_its_kind_and_when_its_limit_ends_it():
    attempt = rebuilt(time_limit_s=3600)
    assert (attempt.limit_s, attempt.claim.limit_at, attempt.claim.kind) == (3600, 3700, "k")


def test_the_ledger_gives_back_its_trial_and_the_labs_default_limit():
    attempt = rebuilt(Claim("key", "ann", 1024, since=101, limit_at=7301, short_s=900))
    assert (attempt.limit_s, trials.ends_at(attempt)) == (7200, 1001)
