"""Makes an attempt from the place that the scheduler chose for its job."""

from gpuqueue.attempts.live import LiveAttempt
from gpuqueue.memory.meter import Meter, is_shared, others_util
from gpuqueue.model.gpus import Claim
from gpuqueue.model.jobs import Placement, Spec, Tally
from gpuqueue.scheduling import fit
from gpuqueue.scheduling.board import Place


def wanted_mib(place: Place) -> int | None:
    """Return the memory that the job is shown to have at this place, or None if it is yet to be measured.

    A declared size is shown as it was given. A margin or a raise counts only as far as there is room for it.
    """
    mib = place.need.on(place.gpus[0]).mib if place.gpus else place.need.mib
    if mib is None or place.need.source == "declared":
        return mib
    return min([mib, *(gpu.room_mib for gpu in place.gpus)])


def new_attempt(
    place: Place,
    claim: Claim,
    job_id: int,
    number: int,
    started_at: float,
    tally: Tally,
    placements: tuple[Placement, ...],
    token: str = "",
    rank: int = 0,
) -> LiveAttempt:
    """Return an attempt whose memory is reserved. `place` is that of `rank`, among the `placements` of all."""
    need, gpus = place.need, place.gpus
    model, card_mib = gpus[0].name if gpus else "", min((gpu.total_mib or 0 for gpu in gpus), default=0)
    return LiveAttempt(
        key=claim.key,
        job_id=job_id,
        token=token,
        attempt=number,
        started_at=started_at,
        queue=need.waiting.queue,
        spec=Spec("", ""),  # until its seal has been checked
        tally=tally,
        placements=placements,
        rank=rank,
        claim=claim,
        given_mib=claim.reserved_mib,
        mem_mib=wanted_mib(place),
        source=need.source,
        card_mib=card_mib,
        expected_ram_mib=need.waiting.estimate.ram_mib,
        shared=any(is_shared(gpu, claim.key) for gpu in gpus),
        had_whole_gpu=all(fit.is_idle(gpu) and claim.reserved_mib >= gpu.room_mib for gpu in gpus),
        meter=Meter(
            util_before=max(map(others_util, gpus), default=0), counts_spikes=need.waiting.estimate.needs_spikes
        ),
        model=model,
        known=need.waiting.estimate.on_card(model, card_mib, need.waiting.queue.card_fraction),
    )
