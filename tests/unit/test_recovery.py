"""What a restarted worker makes of the attempts that it finds."""

from contextlib import closing

from gpuqueue.attempts.live import LiveAttempt, Running
from gpuqueue.devices.simulated import Simulated
from gpuqueue.model.gpus import Claim
from gpuqueue.model.jobs import Placement, Queue, Request, Spec, Tally
from gpuqueue.worker.folder import WorkerFolder
from gpuqueue.worker.node.inventory import Inventory
from gpuqueue.worker.running.attempts import LiveAttempts
from gpuqueue.worker.running.link import SupervisorLink
from gpuqueue.worker.watch.watcher import Watcher


def test_what_a_dead_attempt_held_is_not_put_down_to_a_job_that_is_still_loading(tmp_path):
    source = Simulated(tmp_path / "gpus", [20000])
    uuids, inventory = (source.read(0).uuid,), Inventory(source, [0], lambda: None)
    fields = ("a-dead-attempt", 1, "", 1, 0, Queue(1, Request("u")), Spec("", ""), Tally())
    place, claim = Placement("a", "a", uuids=uuids), Claim("a-dead-attempt", "u", 9000)
    with closing(WorkerFolder(tmp_path)) as folder, closing(inventory.monitor):
        dead = LiveAttempt(*fields, (place,), claim, used_mib=9000, state=Running())
        LiveAttempts(folder, inventory, None, Watcher(None, folder, "/bin/bash")).resume(dead, SupervisorLink())
        inventory.look()
        inventory.reservations.add(Claim("loading", "u", 3000), uuids)
        inventory.monitor.refresh(patience_s=30)
        inventory.look()
    assert [(claim.key, claim.untaken_mib) for claim in inventory.gpus[uuids[0]].claims] == [("loading", 3000)]
