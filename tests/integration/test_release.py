"""Upgrading from the last release, and working beside it."""

import sys
from dataclasses import replace

import pytest

from gpuqueue.model.jobs import Feature
from gpuqueue.store import jobs, nodes, queues, steering
from tests.by_hand import ByHand, lines, submit
from tests.lab import CONFIG, until
from tests.release import Release

FEATURES = (Feature("later"), Feature("cores", 4))
CAPABLE = "from gpuqueue.model import nodes; nodes.FEATURES = ('later', 'cores'); from gpuqueue.cli import main; main()"
UNTIL_GO = "echo before; touch began; until [ -e go ]; do sleep 0.05; done; echo after"
# Prints how many starts and how much kept room a released worker would plan, if every queue had waited for a day.
DECIDE = """
from dataclasses import replace
from gpuqueue import Client
from gpuqueue.client import store_of
from gpuqueue.scheduling.placement import decide
from gpuqueue.store import nodes, queues
store = store_of(Client())
snapshot = queues.snapshot(store)
waiting = [replace(one, waited_s=86400 * (one.head == 2)) for one in snapshot.waiting]
decisions = decide(replace(snapshot, nodes=nodes.read(store).nodes, waiting=waiting))
print([place.need.waiting.head for place in decisions.starts], len(decisions.drains))
"""


@pytest.fixture
def release(lab):
    return Release(lab)


def add_features(lab, ids):
    store = lab.client.connection
    steering.apply(store, "priority", jobs.read(store, ids), "", lambda request: replace(request, features=FEATURES))


def request_of(lab, job):
    store = lab.client.connection
    (record,) = jobs.read(store, [job])
    return queues.by_name(store, [record.queue_name])[record.queue_name].queue.request


def test_the_release_is_what_runs(release):
    code = "import gpuqueue.worker.agent as a, gpuqueue.store.jobs as j; print(a.__file__, j.__file__)"
    assert [path.startswith(str(release.site)) for path in release.python(code).split()] == [True, True]


@pytest.mark.parametrize("sealed", [False, True], ids=["plain", "sealed"])
def test_an_upgrade_keeps_ended_running_and_waiting_jobs(lab, release, sealed):
    if sealed:
        release.run("key")
    release.add("a")
    release.python(f"""
import os, gpuqueue
client = gpuqueue.Client()
client.wait([client.submit(words, mem="1G") for words in (["echo", "done"], ["bash", "-c", "exit 3"])])
client.submit(["bash", "-c", {UNTIL_GO!r}], mem="1G")
client.submit(["bash", "-c", "echo $EXP_KEPT \\udcff | cat -v"], after=3, env=os.environ | {{"EXP_KEPT": "yes"}})
client.hold(client.submit(["true"], gpus=0, after=3))
""")
    until((lab.work / "began").exists)
    before = release.json("ls", "--all")["jobs"]
    assert [job["state"] for job in before] == ["succeeded", "failed", "running", "queued", "held"]
    assert (b"\nsealed " in lab.redis.get("gq:spec:4")) == sealed
    lab.end_worker("a")
    lab.add("a")
    after = lab.json("ls", "--all")["jobs"]
    assert all(before[n].items() <= after[n].items() for n in (0, 1, 3, 4))
    lab.client.release(5)
    (lab.work / "go").touch()
    assert [(job.state, job.attempts) for job in lab.client.wait("3-5", timeout=60)] == [("succeeded", 1)] * 3
    assert [lab.client.logs(job) for job in (1, 3, 4)] == ["done\n", "before\nafter\n", "yes M-^?\n"]


def test_old_and_new_workers_and_clients_work_side_by_side(lab, release):
    release.add("old")
    lab.add("new")
    steps = [(lab, "old"), (release, "new"), (lab, "new"), (release, "old")]
    for number, (version, node) in enumerate(steps):
        after = ["--after", number] if number else []
        version.run("submit", "--mem", "1G", "--node", node, *after, "--", "bash", "-c", UNTIL_GO)
    (lab.work / "go").touch()
    for version in (release, lab):
        ended = version.json("wait", "1-4")["jobs"]
        assert [(job["state"], job["node"]) for job in ended] == [("succeeded", node) for _, node in steps]
    assert release.run("logs", 2).stdout == lab.run("logs", 1).stdout == "before\nafter\n"


def test_a_job_that_needs_a_feature_waits_for_a_worker_that_has_it(lab, release):
    lab.config.write_text(f"{CONFIG}offline_after = 3600\n")  # so that no heartbeat stands in for a message
    first, special = (lab.client.submit(["true"], mem="1G", after=after).id for after in ((), 1))
    add_features(lab, [special])
    release.add("old")
    lab.client.wait([first, lab.client.submit(["true"], mem="1G")], timeout=60)
    reason = "waits for a worker that supports later and cores; upgrade gpuqueue on old and restart its worker"
    assert lab.client.job(special).reason == reason
    lab.client.hold(special)
    lab.spawn("new", sys.executable, "-c", CAPABLE, "worker", "--name", "new", "--simulate", "24G")
    until(lambda: lab.node("new") and len(lab.redis.pubsub_channels("gq:inbox:*")) == 2)
    old = next(node for node in nodes.read(lab.client.connection).nodes if node.name == "old")
    lab.redis.zincrby("gq:beats", 3600, old.id)  # the latest to report is the first to be asked
    lab.client.release(special)
    (job,) = release.json("wait", special, "--timeout", 60)["jobs"]
    assert (job["state"], job["node"]) == ("succeeded", "new")


def test_a_job_keeps_its_features_whatever_the_release_does_to_it(lab, release):
    worker, (job,) = ByHand(lab.client, features=("later", "cores")), submit(lab, lines(1))
    add_features(lab, [job])
    worker.start_next()
    lab.redis.zadd("gq:beats", {worker.node.id: 0})
    release.python("""
from gpuqueue import Client
from gpuqueue.client import operations, store_of
client = Client()
operations.forget(store_of(client), "a")
for action in (client.cancel, client.retry, client.hold, client.release, client.cancel):
    if action != client.cancel or client.job(1).state == "queued":
        action(1)
client.retry(1, mem="2G")
client.set_priority(5, 1)
assert [job.state for job in client.jobs()] == ["queued"]
""")
    request = request_of(lab, job)
    assert (request.features, request.pool, request.mem_mib, request.priority) == (FEATURES, "", 2048, 5)
    assert list(worker.ready()) == [job]


def test_a_released_worker_keeps_no_room_for_a_job_that_needs_a_feature(lab, release):
    release.add("old")
    lab.client.submit(["bash", "-c", UNTIL_GO], mem="12G")
    until(lambda: lab.node("old")["gpus"][0]["reserved_mib"])
    lab.end_worker("old")
    (worker,) = nodes.read(lab.client.connection).nodes
    lab.redis.zincrby("gq:beats", 3600, worker.id)
    large, _ = (submit(lab, lines(1), mem=mem) for mem in ("20G", "8G"))
    assert release.python(DECIDE) == "[] 1\n"
    add_features(lab, large)
    assert release.python(DECIDE) == "[3] 0\n"
