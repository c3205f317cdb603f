"""Works out where else an ended attempt's job could go, for the rules that decide whether it runs again."""

from collections.abc import Sequence
from dataclasses import replace

from gpuqueue.attempts.live import LiveAttempt
from gpuqueue.attempts.outcomes import RunConditions
from gpuqueue.model.gpus import box_mib
from gpuqueue.model.jobs import CARD, MODEL
from gpuqueue.model.nodes import Node
from gpuqueue.scheduling import fit


def conditions_of(attempt: LiveAttempt, nodes: Sequence[Node], driver_is_cleared: bool = False) -> RunConditions:
    request, place = attempt.queue.request, attempt.placement
    open_nodes = [node for node in nodes if not fit.node_closed(attempt.queue, node)]
    needed_mib = max(1, request.mem_mib or 0, attempt.meter.peak_mib, attempt.known.peak_mib)

    def fits_without(*names: str) -> bool:
        elsewhere = replace(request, avoid=(*request.avoid, *names))
        suited = (node for node in open_nodes if not fit.node_mismatch(elsewhere, node))
        large = (
            node
            for node in suited
            if not request.gpus or box_mib(fit.largest_card_mib(elsewhere, [node])) >= needed_mib
        )
        return len({node.name for node in large}) >= request.ranks

    keys = fit.likeness_keys(attempt.queue.batch, attempt.spec.kind)
    paused = [gpu.uuid for node in nodes for gpu in node.gpus if fit.has_paused_for(gpu, keys)]
    return RunConditions(
        node=place.node,
        other_node=fits_without(place.node),
        reserved_mib=attempt.claim.reserved_mib,
        measuring=attempt.claim.measuring,
        peak_mib=attempt.meter.peak_mib,
        alone=not attempt.shared,
        card_mib=attempt.card_mib,
        largest_mib=fit.largest_card_mib(request, map(_at_its_best, nodes)),
        started_up=attempt.started_up,
        uuids=place.uuids,
        model=attempt.model,
        other_cards=fits_without(*(CARD + uuid for uuid in place.uuids)),
        unpaused_cards=fits_without(*(CARD + uuid for uuid in (*place.uuids, *paused))),
        other_model=fits_without(MODEL + attempt.model),
        driver_is_cleared=driver_is_cleared,
    )


def _at_its_best(node: Node) -> Node:
    """Return the node as if it were up and its GPUs healthy.

    A job must not fail because a larger GPU is away briefly.
    """
    return replace(node, state="up", gpus=tuple(replace(gpu, problem=None) for gpu in node.gpus if not gpu.sliced))
