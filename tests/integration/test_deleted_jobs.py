"""Jobs that another program deletes from Redis are noticed, hold up no others, and can be written off."""

from dataclasses import replace
from pathlib import Path

import rq
from rq.serializers import JSONSerializer

from gpuqueue.model.resources import Resources
from gpuqueue.store import scripts
from tests.by_hand import ByHand, lines, submit


def problems(lab, *flags):
    return [one["text"] for one in lab.json("doctor", *flags, code=None)["checks"] if "deleted" in one["text"]]


def test_only_one_lua_file_names_rqs_keys():
    store = Path(scripts.__file__).parent
    sources = [path for pattern in ("*.py", "*.lua") for path in store.rglob(pattern)]
    assert {path.name for path in sources if "rq:" in path.read_text()} == {"rq.lua", "migrate.py"}


def test_doctor_names_the_jobs_that_rq_has_emptied_from_a_queue(lab):
    submit(lab, lines(3))
    assert not problems(lab)
    (queue,) = rq.Queue.all(lab.redis, serializer=JSONSerializer)
    queue.empty()
    (text,) = problems(lab)
    assert "job 1-3" in text and "doctor --repair" in text


def test_a_deleted_job_does_not_hold_up_those_behind_it(lab):
    worker, (first, second) = ByHand(lab.client), submit(lab, lines(2))
    lab.redis.delete(f"rq:job:{first}")
    assert [worker.start_next(), worker.start_next()] == ["gone", second]


def test_a_repair_fails_deleted_jobs_and_frees_what_they_held(lab):
    worker, (ended, running, ready) = ByHand(lab.client), submit(lab, lines(3))
    (waiter,) = submit(lab, lines(1), after=ready)
    worker.placement = replace(worker.placement, resources=Resources(cpus=2))
    worker.finish(worker.start_next())
    worker.start_next()
    lab.redis.delete(*(f"rq:job:{job}" for job in (ended, running, ready)))
    problems(lab, "--repair")
    jobs = lab.client.wait([ended, running, ready, waiter], timeout=10)
    assert [job.state for job in jobs] == ["succeeded", "failed", "failed", "cancelled"]
    assert jobs[2].reason == "another program deleted it from Redis"
    assert not problems(lab) and not any(lab.redis.keys(f"gq:{name}:*") for name in ("share", "reserved", "running"))
    assert worker.start_next() in (None, "gone") and not worker.ready()


def test_a_job_that_rq_requeues_makes_no_other_start_twice(lab):
    worker, (failed, *others) = ByHand(lab.client), submit(lab, lines(4))
    worker.finish(worker.start_next(), "failed")
    (queue,) = rq.Queue.all(lab.redis, serializer=JSONSerializer)
    queue.failed_job_registry.requeue(str(failed))
    assert list(iter(worker.start_next, None)) == [*others, "gone"]
