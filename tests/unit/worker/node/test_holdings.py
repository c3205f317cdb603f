"""What an attempt's end is said to free of its host."""

from dataclasses import replace

import pytest

from gpuqueue.attempts.events import Sampled
from gpuqueue.attempts.live import LiveAttempt
from gpuqueue.attempts.sampling import with_sample
from gpuqueue.model.gpus import Claim
from gpuqueue.model.jobs import Placement, Queue, Request, Spec, Tally
from gpuqueue.model.resources import RAM
from gpuqueue.worker.node.holdings import holding_of


@pytest.mark.parametrize(
    ("expected_mib", "samples_mib", "freed_mib"),
    [(0, [1500, 10], 10), (0, [10, 1500], 1500), (1500, [1500, 10], 10), (2000, [1500, 10], 510), (2000, [10], 2000)],
)
def test_an_end_frees_what_the_job_holds_now_and_what_it_has_yet_to_take(expected_mib, samples_mib, freed_mib):
    claim = Claim("key", "ann", reserved_mib=0, since=0)
    fields = (Queue(1, Request("ann")), Spec("", ""), Tally(), (Placement("a", "a"),), claim)
    attempt = replace(LiveAttempt("key", 1, "", 1, 0, *fields), expected_ram_mib=expected_mib)
    for mib in samples_mib:
        attempt = with_sample(attempt, Sampled((), ram_mib=mib), 1)
    assert holding_of(attempt).taken[RAM.key] == freed_mib
