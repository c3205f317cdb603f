"""Sets a lab's rules: its limits and admins, and which nodes and GPUs are drained."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from gpuqueue import config
from gpuqueue.client.part import Part
from gpuqueue.errors import GpuqueueError, InputError
from gpuqueue.model.nodes import RULES, Node
from gpuqueue.model.rules import DrainOrder, Limits
from gpuqueue.model.units import format_duration, format_ids, parse_future_time
from gpuqueue.store import accounts, drains, messages, nodes

MOST_REASON_CHARS = 200


def workers_named(roster: nodes.Roster, name: str) -> list[Node]:
    if not (found := [node for node in roster.nodes if node.name == name]):
        known = ", ".join(sorted({node.name for node in roster.nodes})[:10]) or "none"
        raise InputError(f"there is no node {name!r}.\nKnown nodes: {known}.")
    return found


def unkept(limits: Limits, workers: Iterable[Node]) -> list[str]:
    """Return a sentence for each rule that a worker ignores because it is of the first release."""
    found = []
    for node in workers:
        if RULES in node.features or node.state == "offline" or (node.drain and not node.drain.at):
            continue
        ignored = [f"the drain of {name}" for name in drains.orders_of(node)]
        ignored += [
            f"{user}'s own limit"
            for user, gpus in limits.user_gpus.items()
            if node.user in (None, user) and (limits.max_gpus is None or gpus < limits.max_gpus)
        ]
        found += [f"the worker on {node.name} is too old to keep {rule}" for rule in ignored]
    return list(dict.fromkeys(found))


class Rules(Part):
    """Reads and changes the lab's rules. A rule that a worker which takes jobs would ignore is refused."""

    def limits(self) -> Limits:
        return accounts.limits(self._store)

    def drains(self) -> dict[str, DrainOrder]:
        """Return the orders in force, by NODE or NODE:GPU."""
        return dict(sorted(nodes.read(self._store).drains.items()))

    def unkept(self) -> list[str]:
        """Return the rules that are ignored all the same, by older workers that have come or been resumed since."""
        roster = nodes.read(self._store)
        return unkept(roster.limits, roster.nodes)

    def check_admin(self, action: str, force: bool) -> None:
        """Raise unless this user may do what concerns the whole lab."""
        admins = self.limits().admins
        if admins and not force and os.getuid() != 0 and config.user_name() not in admins:
            raise GpuqueueError(
                f"only the lab's admins ({', '.join(admins)}) {action}; nothing was changed.\n"
                "Ask one of them, or pass --force."
            )

    def set_limits(self, changes: Mapping[str, Any], user_gpus: Mapping[str, int | None], force: bool) -> None:
        """Change fields of `Limits`, and some users' own limits, in one step. None lifts a limit."""
        self.check_admin("change its limits", force)
        roster = nodes.read(self._store)
        own = {user: gpus for user, gpus in {**roster.limits.user_gpus, **user_gpus}.items() if gpus is not None}
        new = replace(roster.limits, **changes, user_gpus=own)
        if new.time_limit_s and new.max_time_s and new.time_limit_s > new.max_time_s:
            raise InputError(
                f"the default time limit, {format_duration(new.time_limit_s)}, would be longer than the longest, "
                f"{format_duration(new.max_time_s)}; nothing was changed.\nGive --time-limit and --max-time together."
            )
        _refuse_if_ignored(roster, unkept(new, roster.nodes))
        accounts.set_limits(self._store, user_gpus, **changes)

    def drain(self, target: str, reason: str, at: str | None, force: bool) -> DrainOrder:
        """Drain NODE or NODE:GPU, now or at a time as the user typed it."""
        self.check_admin("drain nodes", force)
        if len(reason) > MOST_REASON_CHARS:
            raise InputError(f"--reason: the text is too long.\nKeep it to {MOST_REASON_CHARS} characters.")
        roster = nodes.read(self._store)
        when = None if at is None else parse_future_time(at, roster.now)
        order = DrainOrder(" ".join(reason.split()), when)
        workers, names = _named(roster, target)
        orders = dict.fromkeys(names, order)
        _refuse_if_ignored(roster, unkept(roster.limits, [drains.applied(n, roster.drains | orders) for n in workers]))
        drains.give(self._store, orders)
        return replace(order, left_s=when - roster.now if when else 0)

    def resume(self, target: str, force: bool) -> None:
        """Lift the drain of NODE or NODE:GPU. A GPU that its worker has closed is tried again, too."""
        self.check_admin("resume nodes", force)
        roster = nodes.read(self._store)
        workers, names = _named(roster, target)
        drains.give(self._store, dict.fromkeys(names))
        for index in (name.partition(":")[2] for name in names if ":" in name):
            for node in workers:
                messages.tell(self._store, node.id, json.dumps({"reopen": int(index)}))


def _named(roster: nodes.Roster, target: str) -> tuple[list[Node], list[str]]:
    """Return the workers of NODE or NODE:GPU, and the names that it stands for. A card includes its MIG slices."""
    name, names_gpu, index = target.partition(":")
    if target in roster.drains and all(node.name != name for node in roster.nodes):
        return [], [target]  # the order is for a node that has been forgotten since
    workers = workers_named(roster, name)
    if not names_gpu:
        return workers, [name]
    gpus = [gpu for node in workers for gpu in node.gpus]
    if target not in roster.drains and index not in {str(gpu.index) for gpu in gpus}:
        raise InputError(f"{name} has no GPU {index!r}.\nIt offers {format_ids({g.index for g in gpus}) or 'none'}.")
    return workers, [target, *(f"{name}:{gpu.index}" for gpu in gpus if str(gpu.parent) == index)]


def _refuse_if_ignored(roster: nodes.Roster, ignored: Iterable[str]) -> None:
    before = unkept(roster.limits, roster.nodes)
    if new := [text for text in ignored if text not in before]:
        raise GpuqueueError(
            f"{new[0]}; nothing was changed.\n"
            "Upgrade gpuqueue there and restart its worker, which ends no job. Or drain that whole node at once."
        )
