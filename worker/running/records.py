"""Keeps an attempt's record on the node's disk, and makes it again from Redis if it is lost."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from gpuqueue.attempts.live import AttemptRecord, LiveAttempt, Running
from gpuqueue.model import codec
from gpuqueue.model.gpus import Claim, Gpu
from gpuqueue.model.jobs import Queue
from gpuqueue.model.ranks import rank_of
from gpuqueue.store.jobs import Record

FIELDS = [field.name for field in dataclasses.fields(AttemptRecord)]


def save(folder: Path, attempt: LiveAttempt) -> None:
    folder.mkdir(exist_ok=True)
    draft = folder / "run.draft"
    draft.write_text(codec.dumps(AttemptRecord(**{name: getattr(attempt, name) for name in FIELDS})))
    draft.replace(folder / "run.json")


def load(folder: Path) -> LiveAttempt | None:
    """Return the attempt in a record, or None if that cannot be read, which is no proof that its job is dead."""
    try:
        record = codec.loads(AttemptRecord, (folder / "run.json").read_text())
    except (OSError, *codec.ERRORS):
        return None
    return LiveAttempt(**vars(record), state=Running())


def rebuild(key: str, job: Record, queue: Queue, gpus: Sequence[Gpu]) -> LiveAttempt:
    """Return an attempt that Redis lists on this node. What its meter had seen is gone, so it teaches nothing.

    Only its claim in the ledger knows of a trial, or of the lab's default time limit. Without that, it has neither.
    """
    rank, started_at = rank_of(job.run, key), job.started_at or 0
    placement = job.placements[rank]
    own = [gpu for gpu in gpus if gpu.uuid in placement.uuids]
    card_mib = min((gpu.total_mib or 0 for gpu in own), default=0)
    whole = job.mem_mib is None or queue.request.whole or queue.request.alone
    anew = Claim(
        key,
        job.user,
        job.mem_mib or card_mib,
        since=started_at,
        whole=whole,
        job=job.id,
        batch=job.batch,
        kind=queue.kind,
        limit_at=started_at + job.spec.time_limit_s if job.spec.time_limit_s else None,
        resources=placement.resources,
    )
    claim = next((claim for gpu in own for claim in gpu.claims if claim.key == key), anew)
    return LiveAttempt(
        key=key,
        job_id=job.id,
        token=job.token,
        attempt=job.attempt,
        started_at=started_at,
        queue=queue,
        spec=job.spec,
        tally=job.tally,
        placements=job.placements,
        rank=rank,
        claim=dataclasses.replace(claim, used_mib=0),
        given_mib=claim.reserved_mib,
        mem_mib=job.mem_mib,
        source=job.mem_source,
        card_mib=card_mib,
        limit_s=job.spec.time_limit_s or (claim.limit_at - claim.since if claim.limit_at else None),
        teaches=False,
        state=Running(),
    )
