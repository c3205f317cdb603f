"""Keeps workers that decide at the same moment from each taking a GPU that the other leaves for short jobs."""

from collections.abc import Sequence

from gpuqueue.scheduling.short_gpus import Witnesses
from gpuqueue.store.connection import Store

KEEP_S = 60  # by then the worker's advert shows the job, or its node counts as offline


def take_ordinary(store: Store, uuids: Sequence[str], witnesses: Witnesses) -> bool:
    """Note that an ordinary job takes these GPUs. Return False instead if too few of the witnesses are still spare."""
    spare, wanted = witnesses
    return store.script("take_ordinary", bool, uuids=list(uuids), spare=spare, wanted=wanted, keep_s=KEEP_S)
