"""Works out what each of this worker's attempts has of the host, so that the scheduler knows what its end frees."""

from gpuqueue.attempts.live import LiveAttempt
from gpuqueue.model.holdings import Holding
from gpuqueue.model.resources import CPUS, RAM, Resources


def holding_of(attempt: LiveAttempt) -> Holding:
    """Return the attempt's part in what `host.with_free_resources` takes off the node's offer."""
    claim, reserved = attempt.claim, attempt.claim.resources
    cores = reserved[CPUS.key] or int(not attempt.placement.uuids)
    if reserved[RAM.key]:
        ram_mib = max(reserved[RAM.key], claim.held_ram_mib)
    else:
        ram_mib = max(attempt.expected_ram_mib, attempt.meter.ram_mib)
    taken = Resources(reserved | {CPUS.key: cores, RAM.key: ram_mib})
    return Holding(attempt.key, attempt.job_id, claim.user, reserved, taken)
