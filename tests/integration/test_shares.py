"""What Redis counts towards a user's limits as their jobs start and end."""

from dataclasses import replace

import pytest

from gpuqueue import config
from gpuqueue.model.resources import Resources
from gpuqueue.store import limits, messages
from tests.by_hand import ByHand, lines, submit

ME = config.user_name()


def test_the_sum_of_what_a_user_reserves_follows_each_start_and_end(lab):
    worker = ByHand(lab.client)
    worker.placement = replace(worker.placement, resources=Resources(cpus=3, ram_mib=100))
    submit(lab, lines(2))
    first, second = worker.start_next(), worker.start_next()
    assert worker.store.read_hash(f"gq:reserved:{ME}") == {"cpus": "6", "ram_mib": "200"}
    worker.finish(first, "queued")
    assert worker.store.read_hash(f"gq:reserved:{ME}") == {"cpus": "3", "ram_mib": "100"}
    worker.finish(second)
    assert not lab.redis.keys("gq:reserved:*")


@pytest.mark.parametrize(
    ("user", "limit", "wakes"),
    [
        (None, "max_cpus", True),
        (None, "max_gpus", True),
        (ME, "max_ram_mib", True),
        ("someone else", "max_cpus", False),
    ],
    ids=["cores", "GPUs", "their own", "another's"],
)
def test_an_end_wakes_a_worker_if_its_users_limit_may_have_held_a_job_back_elsewhere(lab, user, limit, wakes):
    a, b = (ByHand(lab.client, name) for name in "ab")
    for node in "ab":
        submit(lab, lines(1), node=node)
    limits.change(a.store, user, **{limit: 1})
    job_id, inbox = a.start_next(), messages.listen(b.store, b.node.id, lambda: False)
    assert next(inbox) == "sync"
    a.finish(job_id)
    messages.tell(b.store, b.node.id, "nothing more")
    assert next(inbox) == ("dispatch" if wakes else "nothing more")
    inbox.close()
