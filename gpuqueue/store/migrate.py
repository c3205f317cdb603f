"""Brings the data in Redis from format 1, which both earlier releases wrote, up to today's.

This module and the worker's `migrate` are the only code that knows the old shapes. It spells out every key itself, so
that it goes on working when the rest of the store changes.

It first raises `gq:format`, which locks older programs out. Each step then reads a bounded part of the data, and writes
its changes in one script, together with the name of the next step in `gq:migration`. So a process may be killed at any
point, and several may work at once. No other script runs until that key is gone.
"""

import json
import logging
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import redis

from gpuqueue.errors import OlderWorkers
from gpuqueue.model.text import printable
from gpuqueue.store import scripts
from gpuqueue.store.scripts import Reply

FIRST_STEP = "lab"  # each later one is named by the last job id that is done
JOBS_PER_STEP = 500
USAGE_DAYS = 400
USAGE_FIGURES = {"gpu": "gpu", "mem": "mem", "cores": "cpus", "ram": "ram_mib"}  # the new name of each
UNKNOWN = "(unknown)"  # the node and the model of older use
LATELY_ENDED = 2000
ENDED = ("succeeded", "failed", "cancelled")
STATES = ("queued", "held", "running", *ENDED)
JOB_FIELDS = ("user", "state", "origin", "attempt", "run", "reason", "exit_code", "finished", "placements", "so_far")
DROPPED_FIELDS = ("worker", "node", "ranks", "cancel", "failing", "stop", "stop_run", "stop_detail")

DAMAGE = (ValueError, TypeError, LookupError, AttributeError)  # what converting a damaged record raises

Command = Sequence[object]
Document = dict[str, Any]  # a JSON object

log = logging.getLogger("gpuqueue")


class _LockReply(Reply):
    adverts: tuple[str, ...] = ()  # of the older workers that are still up


class _StepTaken(Exception):
    """Another process has written the step that this one was reading for."""


def upgrade(client: redis.Redis, replaces_older_workers: bool) -> None:
    """Return when the data is in today's format. While older workers are up, begin only to replace them."""
    # Format 1 got its number from the first job or worker, and a lab may have set its limits before either.
    if not client.exists("gq:format") and not client.hexists("gq:limits", "implied"):
        return
    lock = {"replaces_older_workers": replaces_older_workers, "first_step": FIRST_STEP}
    if adverts := _script(client, "migration_lock", _LockReply, **lock).adverts:
        names = ", ".join(sorted({printable(json.loads(advert)["name"]) for advert in adverts})[:10])
        raise OlderWorkers(
            f"this lab still runs an older gpuqueue, on {names}; nothing was changed.\n"
            "Upgrade gpuqueue there and restart the workers, which ends no job. Until then, use the lab's version here."
        )
    log.warning("gpuqueue: upgrading the lab's stored jobs. Older versions can no longer use them.")
    while step := client.get("gq:migration"):
        with suppress(_StepTaken):
            reader = _Reader(client, str(step))
            commands, next_step = (list(_lab(reader)), "0") if step == FIRST_STEP else _next_jobs(reader)
            # Redis cannot undo half a script, so it must get no argument that it would refuse.
            texts = [list(map(str, command)) for command in commands]
            _script(client, "migration_step", bool, step=step, commands=texts, next_step=next_step)


def _script(client: redis.Redis, name: str, reply_type: type[scripts.T], **arguments: object) -> scripts.T:
    return scripts.run(client, name, reply_type, arguments | {"is_migration": True}, b"").reply


@dataclass(frozen=True)
class _Reader:
    """Reads for one step, and sees only data that the step has yet to change."""

    client: redis.Redis
    step: str

    def __call__(self, commands: Sequence[Command]) -> list[Any]:
        pipeline: Any = self.client.pipeline(transaction=False)  # a full Redis refuses transactions
        for command in (*commands, ("GET", "gq:migration")):
            pipeline.execute_command(*command)
        replies: list[Any] = pipeline.execute(raise_on_error=False)
        if replies.pop() != self.step:
            raise _StepTaken
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies

    def hashes(self, keys: Sequence[str]) -> list[dict[str, str]]:
        return [dict(zip(flat[::2], flat[1::2], strict=True)) for flat in self([("HGETALL", key) for key in keys])]


# The lab as a whole


def _lab(read: _Reader) -> Iterator[Command]:
    yield from _limits(read)
    yield from _drains(read)
    yield from _usage(read)
    yield from _workers(read)


def _limits(read: _Reader) -> Iterator[Command]:
    """Drop a default time limit that was only a copy of the longest one. The field `implied` marked such a copy."""
    (limits,) = read.hashes(["gq:limits"])
    if "implied" in limits and limits["implied"] == limits.get("time_limit"):
        yield "HDEL", "gq:limits", "time_limit"
    yield "HDEL", "gq:limits", "implied"


def _drains(read: _Reader) -> Iterator[Command]:
    """The set `gq:drained` decided which whole nodes were drained at once."""
    (drained,), (stored,) = read([("SMEMBERS", "gq:drained")]), read.hashes(["gq:drains"])
    old = {name: _object(text) for name, text in stored.items()}
    orders = {name: order for name, order in old.items() if order.get("at") or ":" in name}
    orders |= {name: old.get(name, {}) | {"at": None} for name in drained}
    yield "DEL", "gq:drained", "gq:drains"
    for name, order in orders.items():
        kept = {"reason": printable(order.get("reason", "")), "at": order.get("at")}
        yield "HSET", "gq:drains", name, _json(_without_empty(kept))


def _usage(read: _Reader) -> Iterator[Command]:
    """A day had a field for each user and figure, in one key for GPUs and one for the host."""
    ((seconds, _),) = read([("TIME",)])
    for day in range(int(seconds) // 86400 - USAGE_DAYS, int(seconds) // 86400 + 1):
        old_keys = (f"gq:usage:{day}", f"gq:host_usage:{day}")
        users: dict[str, dict[str, float]] = defaultdict(dict)
        total: dict[str, float] = defaultdict(float)
        for field, amount in ChainMap(*read.hashes(old_keys)).items():
            name, _, user = field.partition(":")
            with suppress(*DAMAGE):
                figure, value = USAGE_FIGURES[name], round(float(amount), 3)
                users[user][figure] = value
                total[figure] += value
        if users:
            yield "DEL", *old_keys
            for by, rows in {"user": users, "node": {UNKNOWN: total}, "model": {UNKNOWN: total}}.items():
                yield "HSET", f"gq:usage:{day}:{by}", *(part for name in rows for part in (name, _json(rows[name])))
                yield "EXPIREAT", f"gq:usage:{day}:{by}", (day + USAGE_DAYS) * 86400


def _workers(read: _Reader) -> Iterator[Command]:
    """A worker had a set of its jobs, and apart from that a hash of its ranks of jobs across nodes."""
    known, with_ranks = read([("ZRANGE", "gq:beats", 0, -1), ("SMEMBERS", "gq:ranked")])
    yield "DEL", "gq:dispatchers", "gq:ranked"
    for worker in sorted({*known, *with_ranks}):
        job_ids, advert = read([("SMEMBERS", f"gq:running:{worker}"), ("HGET", f"gq:node:{worker}", "advert")])
        (ranks,) = read.hashes([f"gq:ranks:{worker}"])
        yield "DEL", f"gq:running:{worker}", f"gq:ranks:{worker}", f"gq:called:{worker}"
        for job_id, rank in (dict.fromkeys(job_ids, "0") | ranks).items():
            yield "HSET", f"gq:running:{worker}", job_id, rank
        if advert:
            yield "HSET", f"gq:node:{worker}", "advert", _converted(advert, _advert)
        elif ranks and worker not in known:
            yield from _forgotten_worker(read, worker, ranks)


def _forgotten_worker(read: _Reader, worker: str, ranks: Mapping[str, str]) -> Iterator[Command]:
    """The first release's `forget` dropped a worker and left its ranks. It is listed again, for today's to end them."""
    job_id, rank = next(iter(ranks.items()))
    (placements,) = read([("HGET", f"rq:job:{job_id}", "placements")])
    name = json.loads(placements)[int(rank)]["node"] if placements else worker
    yield "HSET", f"gq:node:{worker}", "advert", _json({"id": worker, "name": name, "user": None}), "seen", 0
    yield "ZADD", "gq:beats", 0, worker


def _advert(advert: Document) -> Document:
    """Cores and host memory had fields of their own. The first release said only how much of them was free."""
    free = {"cpus": advert.pop("cpu_slots", 1), "ram_mib": advert.pop("ram_room_mib", 0)}
    offered = {key: advert.pop(key, max(0, amount)) for key, amount in free.items()}
    for gpu in advert.get("gpus", ()):
        gpu["claims"] = [with_resources(claim) for claim in gpu.get("claims", ())]
    advert.pop("fixed_attempts", None)
    advert.pop("features", None)
    return advert | {"offered": offered, "free": free}


# Jobs, with their queues


def _next_jobs(read: _Reader) -> tuple[list[Command], str | None]:
    """Return the changes to the next jobs by id, and the step after this one."""
    after = (f"({read.step}", "+inf", "LIMIT", 0, JOBS_PER_STEP)
    by_state = read([("ZRANGEBYSCORE", f"gq:state:{state}", *after) for state in STATES])
    if not (ids := sorted(int(job_id) for some in by_state for job_id in some)[:JOBS_PER_STEP]):
        return [], None
    names = JOB_FIELDS + DROPPED_FIELDS
    rows = read([("HMGET", f"rq:job:{job_id}", *names) for job_id in ids])
    (envelopes,) = read([("MGET", *(f"gq:spec:{job_id}" for job_id in ids))])
    jobs = {
        job_id: {name: value for name, value in zip(names, row, strict=True) if value is not None}
        for job_id, row in zip(ids, rows, strict=True)
        if row[0]  # otherwise another program has deleted it
    }
    commands: list[Command] = []
    for job_id, envelope in zip(ids, envelopes, strict=True):
        if job_id in jobs:
            commands += _job(job_id, jobs[job_id], _object((envelope or "").partition("\n")[0]))
    commands += _attempts(read, jobs)
    commands += _ended_ranks(read, {job_id: job["user"] for job_id, job in jobs.items() if "ranks" in job})
    commands += _queues(read, sorted({job["origin"] for job in jobs.values()}))
    commands.append(("ZREMRANGEBYRANK", "gq:lately_ended", 0, -LATELY_ENDED - 1))
    return commands, str(ids[-1])


def _job(job_id: int, job: Mapping[str, str], spec: Document) -> Iterator[Command]:
    fields = {"kind": spec.get("kind"), "time_limit": spec.get("time_limit_s"), **_stop_request(job)}
    if "placements" in job:
        fields["placements"] = _converted(job["placements"], lambda old: list(map(with_resources, old)))
    if "so_far" in job:
        fields["so_far"] = _converted(job["so_far"], with_placements)
    if dropped := [name for name in DROPPED_FIELDS if name in job]:
        yield "HDEL", f"rq:job:{job_id}", *dropped
    if values := [part for name, value in fields.items() if value for part in (name, str(value))]:
        yield "HSET", f"rq:job:{job_id}", *values
    if job["state"] == "running":
        yield from _reserved(job)
    # The first release kept neither of these two lists.
    if job["state"] in ENDED:
        yield "ZADD", "gq:lately_ended", job.get("finished", 0), job_id
    if job["state"] == "succeeded" and "reason" in job:
        yield "ZADD", "gq:remarks", job_id, job_id
    elif job["attempt"] != "0":
        yield "ZREM", "gq:remarks", job_id


def _reserved(job: Mapping[str, str]) -> Iterator[Command]:
    """No sum was kept of what each user's running jobs reserve."""
    with suppress(*DAMAGE):
        for placement in map(with_resources, json.loads(job["placements"])):
            for key, amount in placement.get("resources", {}).items():
                yield "HINCRBY", f"gq:reserved:{job['user']}", key, int(amount)


def _stop_request(job: Mapping[str, str]) -> Document:
    """A cancel, a failed rank, and a requeue or a pre-emption each had fields of their own."""
    asked = job.get("stop") if job.get("stop_run") == job.get("run") else None
    fields: Document = {"gave_way": 1} if asked == "preempt" else {}
    if job["state"] != "running":
        return fields
    if "cancel" in job:
        return fields | {"stop": "cancel", "stop_detail": job["cancel"]}
    if "failing" in job and asked != "requeue":
        return fields | {"stop": "peer", "stop_detail": job["failing"]}
    return fields | {"stop": asked, "stop_detail": asked and job.get("stop_detail")}


def _attempts(read: _Reader, jobs: Mapping[int, Mapping[str, str]]) -> Iterator[Command]:
    """An ended attempt held its own samples, or none, and `gq:samples:ID` was a text with those of the latest."""
    started = [job_id for job_id, job in jobs.items() if job["attempt"] != "0"]
    ended = dict(zip(started, read([("LRANGE", f"gq:attempts:{job_id}", 0, -1) for job_id in started]), strict=True))
    # A job that was put back before its launch counts no attempt, and may have samples all the same.
    (latest,) = read([("MGET", *(f"gq:samples:{job_id}" for job_id in jobs))]) if jobs else [[]]
    for (job_id, job), latest_samples in zip(jobs.items(), latest, strict=True):
        samples = {}
        for index, text in enumerate(ended.get(job_id, ())):
            with suppress(*DAMAGE):
                attempt = with_placements(json.loads(text))
                if own := attempt.pop("samples", None):
                    samples[str(attempt["number"])] = _json(own)
                attempt.setdefault("outcome", _outcome(attempt, job))
                yield "LSET", f"gq:attempts:{job_id}", index, _json(attempt)
        if latest_samples:
            samples.setdefault(job["attempt"], latest_samples)
            yield "DEL", f"gq:samples:{job_id}"
        for number, text in samples.items():
            yield "HSET", f"gq:samples:{job_id}", number, text


def _outcome(attempt: Document, job: Mapping[str, str]) -> str:
    """The first release stored none. A program may exit with 0 when it is told to stop, so its code does not tell."""
    if attempt.get("failure"):
        return "failed"
    if str(attempt["number"]) == job["attempt"] and job["state"] in ENDED and "exit_code" in job:
        return job["state"]
    if attempt.get("reason"):
        return "stopped"
    return "succeeded" if attempt.get("exit_code") == 0 else "cancelled"


def _ended_ranks(read: _Reader, users: Mapping[int, str]) -> Iterator[Command]:
    """Convert the reports of the ranks that have ended while others of their job still run. `users` is by job id."""
    for job_id, stored in zip(users, read.hashes([f"gq:ended_ranks:{n}" for n in users]), strict=True):
        for rank in filter(str.isdigit, stored):
            convert = partial(_report, user=users[job_id], rank=int(rank))
            yield "HSET", f"gq:ended_ranks:{job_id}", rank, _converted(stored[rank], convert, ensure_ascii=False)


def _report(report: Document, user: str, rank: int) -> Document:
    attempt = with_placements(json.loads(report["attempt"]))
    attempt.pop("samples", None)  # the report has them too
    names = {"gpu": "gpu_s", "mem": "mib_s", "cpus": "core_s", "ram_mib": "ram_mib_s"}
    rows = {"user": user, "node": attempt["placements"][rank]["node"], "model": UNKNOWN}
    usage = [
        (int(day["day"]), by, name, {new: day[old] for new, old in names.items()})
        for day in report["usage"]
        for by, name in rows.items()
    ]
    if queue := report.get("queue"):
        queue["doc"] = _converted(queue["doc"], converted_queue)
    return report | {"attempt": _json(attempt), "usage": usage}


def _queues(read: _Reader, names: Sequence[str]) -> Iterator[Command]:
    """Convert these queues. Each keeps its name and its lane, which only identify it."""
    for name, doc in zip(names, read([("HGET", f"gq:queue:{name}", "doc") for name in names]), strict=True):
        if doc:
            yield "HSET", f"gq:queue:{name}", "doc", _converted(doc, converted_queue)


# Shapes that a worker's records have too


def with_resources(old: Document) -> Document:
    """Return a placement or a claim with its cores and host memory under `resources`."""
    resources = {key: amount for key in ("cpus", "ram_mib") if (amount := old.get(key))}
    kept = {name: value for name, value in old.items() if name not in ("cpus", "ram_mib")}
    return kept | {"resources": resources} if resources else kept


def with_placements(attempt: Document) -> Document:
    return attempt | {"placements": [with_resources(placement) for placement in attempt["placements"]]}


def converted_queue(queue: Document) -> Document:
    """Return a queue whose request has a field for each option.

    Some were *features*: in Redis a list after the name of the pool, and in a worker's record a field. Those without a
    value only repeated the job's spec. A queue that is converted already stays as it is.
    """
    request = dict(queue["request"])
    pool, bracket, rest = request.pop("pool", "").partition("[")
    features = json.loads(bracket + rest) if bracket else request.pop("features", [])
    values = {feature["name"]: feature.get("value") for feature in features}
    resources = {"cpus": values.get("cpus"), "ram_mib": values.get("ram")}
    wished = {"cpus": request.pop("wished_cpus", 0), "ram_mib": request.pop("wished_ram_mib", 0)}
    fields = {
        "pool": pool,
        "node_names": request.pop("nodes", None),
        "ranks": values.get("nodes"),
        "max_running": values.get("max-running"),
        "resources": _without_empty(resources),
        "wished": _without_empty(wished),
    }
    return queue | {"request": request | _without_empty(fields)}


def _without_empty(fields: Document) -> Document:
    return {name: value for name, value in fields.items() if value}


def _converted(text: str, convert: Callable[[Any], object], ensure_ascii: bool = True) -> str:
    """Return a JSON text with its value converted. A damaged one stays as it is, and must not stop the migration."""
    with suppress(*DAMAGE):
        return json.dumps(convert(json.loads(text)), separators=(",", ":"), ensure_ascii=ensure_ascii)
    return text


def _object(text: str | None) -> Document:
    """Return the JSON object in the text, or an empty one if the text is damaged."""
    with suppress(*DAMAGE):
        return dict(json.loads(text or ""))
    return {}


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
