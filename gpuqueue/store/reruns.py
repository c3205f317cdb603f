"""Stores which jobs have to run again, what they wait for until then, and which programs need their runs in order."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from gpuqueue.model.text import printable, shorten
from gpuqueue.model.units import format_ids
from gpuqueue.shell.launchers import program_in
from gpuqueue.store import jobs
from gpuqueue.store.connection import Store, chunks
from gpuqueue.store.jobs import Record
from gpuqueue.store.scripts import Reply

ROWS_PER_STEP = 200
MAX_REASON_CHARS = 500
REMEMBER_S = 90 * 86400
WRONG_PLAN = "plan"  # the cause of a job that is stopped only to fail, since no new run could mend it


class Rerun(NamedTuple):
    id: int
    attempt: int  # the one that does not count
    why: str


class Group(NamedTuple):
    """The jobs that are undone together."""

    causes: dict[int, str]  # `order`, `restart` or `plan`, by their ids
    since: str | None  # when one last joined it or ended, as Redis spells that


class Failure(NamedTuple):
    failure: str
    reason: str
    exit_code: int | None = None


class _Changed(Reply):
    ids: tuple[int, ...] = ()


def _text(reason: str) -> str:
    return printable(shorten(reason, MAX_REASON_CHARS))


def run_again(store: Store, reruns: Iterable[Rerun], group: int, worker: str, cause: str = "order") -> list[int]:
    """Stop these jobs or queue them again, and return the ids of those to which that is news.

    They are undone first, with this group, and this worker answers for that unless another does.
    """
    rows: list[dict[str, object]] = [one._replace(why=_text(one.why))._asdict() for one in sorted(reruns)]
    replies = (
        store.script("rerun", _Changed, rows=some, group=group, worker=worker, cause=cause)
        for some in chunks(rows, ROWS_PER_STEP)
    )
    return [job_id for reply in replies for job_id in reply.ids]


def add_gates(store: Store, waits: Mapping[int, Sequence[int]], reason: str) -> None:
    """Have each job wait for some earlier ones to end, from now on."""
    rows: list[dict[str, object]] = [
        {"id": job_id, "members": members, "spans": format_ids(members)} for job_id, members in sorted(waits.items())
    ]
    for some in chunks(rows, ROWS_PER_STEP):
        store.script("add_gates", bool, rows=some, reason=_text(reason))


def waiters(store: Store, ids: Collection[int], needing_success: bool = False) -> dict[int, tuple[Record, int]]:
    """Return the jobs that wait for any of these, or for one that does, each with a job that it waits for."""
    found: dict[int, tuple[Record, int]] = {}
    known, seen_gates, latest = set(ids), set[str](), sorted(ids)
    while latest:
        fed = zip(latest, store.commands([("SMEMBERS", f"gq:feeds:{n}") for n in latest]), strict=True)
        gates = {gate: member for member, names in fed for gate in names if gate not in seen_gates}
        seen_gates |= gates.keys()
        if needing_success:
            are_strict = store.commands([("HGET", f"gq:gate:{gate}", "strict") for gate in gates])
            gates = {gate: gates[gate] for gate, strict in zip(list(gates), are_strict, strict=True) if strict == "1"}
        listed = store.commands([("LRANGE", f"gq:gate:{gate}:waiters", 0, -1) for gate in gates])
        behind = {int(job_id) for some in listed for job_id in some} - known
        latest = []
        for record in jobs.read(store, sorted(behind)):
            if own := [gate for gate in record.gates if gate in gates]:  # an update may have taken it away
                found[record.id] = (record, gates[own[0]])
                latest.append(record.id)
        known.update(latest)
    return found


def take_group(store: Store, group: int, worker: str, gives_up: bool = False) -> bool:
    return store.script("take_group", bool, group=group, worker=worker, gives_up=gives_up)


def read_group(store: Store, group: int) -> Group:
    since = store.command("HGET", f"gq:batch:{group}", "undo_since")  # first, so that it is no newer than the rest
    return Group({int(job_id): cause for job_id, cause in store.read_hash(f"gq:batch:{group}:undo").items()}, since)


def settle(store: Store, number: int, group: Group, failures: Mapping[int, Failure]) -> bool:
    """Fail some jobs, and let the rest of the group go on. Return False if the group has changed since it was read."""
    rows: list[dict[str, object]] = [
        {"id": job_id, "failure": failure, "reason": _text(reason)} | ({} if code is None else {"exit_code": code})
        for job_id, (failure, reason, code) in sorted(failures.items(), reverse=True)  # or the later ones would start
    ]
    rows += [{"id": job_id} for job_id in sorted(group.causes.keys() - failures.keys())]
    return all(
        store.script("settle_group", bool, group=number, since=group.since, rows=some)
        for some in chunks(rows, ROWS_PER_STEP)
    )


def mark_stale(store: Store, ids: Sequence[int], reason: str) -> None:
    for some in chunks(ids):
        store.script("stale", bool, bulk=True, ids=list(some), reason=_text(reason))


def program_key(cwd: str, command: str) -> str:
    """Return the name under which the program that this command runs in this folder is remembered."""
    return hashlib.sha256(f"{cwd}\0{program_in(command)}".encode(errors="surrogateescape")).hexdigest()[:16]


def ordered_programs(store: Store, user: str) -> dict[str, str]:
    """Return a file that each program's runs were seen to share, by the program's key."""
    return store.read_hash(f"gq:ordered:{user}")


def remember_order(store: Store, user: str, keys: Collection[str], path: str) -> None:
    commands: list[list[object]] = [["HSET", f"gq:ordered:{user}", key, _text(path)] for key in keys]
    store.script("setting", bool, commands=[*commands, ["EXPIRE", f"gq:ordered:{user}", REMEMBER_S]])


def forget_order(store: Store, user: str, keys: Collection[str]) -> None:
    store.script("setting", bool, commands=[["HDEL", f"gq:ordered:{user}", key] for key in keys])
