"""`gpuqueue doctor`."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import combinations
from typing import NamedTuple

import click

from gpuqueue import __version__, config, server
from gpuqueue.cli.common import folded, json_option, print_json, with_client
from gpuqueue.cli.render.table import paint
from gpuqueue.client import Client, admin, keys
from gpuqueue.client.jobs import View
from gpuqueue.client.submit import default_options
from gpuqueue.errors import GpuqueueError, Unreachable
from gpuqueue.model.nodes import Node
from gpuqueue.model.text import printable
from gpuqueue.model.units import format_ids, format_size, plural
from gpuqueue.security import keyring

LOW_DISK_MIB = 1024
CLOCK_SKEW_S = 60
COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


class Finding(NamedTuple):
    level: str
    text: str


def _config(client: Client) -> Iterator[Finding]:
    default_options()
    config.timings()
    ignored = config.ignored_settings()
    yield from (Finding("problem", text) for text in ignored)
    path = config.config_file()
    if os.access(path, os.R_OK) and path.stat().st_mode & 0o077 and "@" in str(config.read_toml(path).get("url", "")):
        yield Finding("problem", f"{path} holds the Redis password and others can read it. Run `chmod 600 {path}`.")
    elif not ignored:
        yield Finding("ok", f"gpuqueue {__version__}; the settings are valid")


def _redis(client: Client) -> Iterator[Finding]:
    connection = client.connection
    yield Finding("ok", f"{admin.redis_name(connection)} answers (version {admin.redis_version(connection)})")
    yield from (Finding("warning", text) for text in admin.redis_warnings(connection))
    yield from (Finding("problem", text) for text in admin.redis_problems(connection))
    roster = View(connection).roster
    if abs(roster.now - time.time()) > CLOCK_SKEW_S:
        yield Finding("warning", "this machine's clock is over a minute from Redis's. Turn on time synchronisation.")
    live = [node for node in roster.nodes if node.state != "offline"]
    if live:
        yield Finding("ok", f"{plural(len(live), 'worker')} up")
    else:
        yield Finding("warning", "no worker is up. Run `gpuqueue worker` on each GPU server.")
    for name in _shared_names(live):
        yield Finding(
            "warning",
            f"several machines are named {name}, so `ls`, --node and `drain` take them for one. "
            "Give each its own with `gpuqueue worker --name`.",
        )
    for node in roster.nodes:
        if node.state == "offline":
            yield Finding("warning", f"{node.name} is offline. Start its worker, or `gpuqueue forget {node.name}`.")
            continue
        if node.version != __version__:
            yield Finding("warning", f"{node.name} runs version {node.version}. All machines need the same version.")
        yield from (Finding("problem", f"{node.name} {why}.") for why in (node.problem, *node.refusals.values()) if why)
        for gpu in node.gpus:
            if gpu.problem and not gpu.sliced:
                yield Finding(
                    "problem", f"{node.name}:{gpu.index} is unavailable: {gpu.problem}. See nvidia-smi there."
                )


def _shared_names(live: Sequence[Node]) -> list[str]:
    """Return the names that workers on different machines use. Several people's workers on one may share its name."""
    pairs = combinations([node for node in live if not node.pool], 2)
    return sorted({one.name for one, other in pairs if one.name == other.name and _are_apart(one, other)})


def _are_apart(one: Node, other: Node) -> bool:
    """Return whether two workers are on different machines, or offer different GPUs under one index."""
    uuids = {gpu.index: gpu.uuid for gpu in one.gpus}
    return one.machine != other.machine or any(uuids.get(gpu.index, gpu.uuid) != gpu.uuid for gpu in other.gpus)


def _jobs(client: Client) -> Iterator[Finding]:
    with suppress(Unreachable):  # the check of Redis has said so
        if ids := admin.deleted_jobs(client.connection):
            yield Finding(
                "problem",
                f"another program, such as `rq empty`, has deleted job {format_ids(ids, 10)} from Redis. "
                "`gpuqueue doctor --repair` fails those that had not ended; then submit them again.",
            )


def _driver(client: Client) -> Iterator[Finding]:
    from gpuqueue.devices.binding import NoBinding
    from gpuqueue.devices.ledger import Ledger
    from gpuqueue.devices.nvml import Nvml
    from gpuqueue.local import remove_ipc
    from gpuqueue.worker.node.monitor import Monitor

    try:
        source = Nvml()
    except NoBinding as error:
        yield Finding("warning", " ".join(str(error).splitlines()))
        return
    except GpuqueueError as error:
        yield Finding("warning", f"{str(error).splitlines()[0]} That is fine on a machine that only submits.")
        return
    gpus = Monitor(source, range(source.count), lambda: None).readings()
    yield Finding("ok", f"the NVIDIA driver shows {plural(len(gpus), 'GPU')}")
    faulty = [gpu for gpu in gpus if gpu.problem and not gpu.sliced]
    yield from (Finding("problem", f"GPU {gpu.index}: {gpu.problem}. See nvidia-smi.") for gpu in faulty)
    if warning := remove_ipc.warning():
        yield Finding("warning", warning)
    with Ledger(source.ledger_dir).locked(gpu.uuid for gpu in gpus if not gpu.problem):
        pass


def _folders(client: Client) -> Iterator[Finding]:
    folder = config.state_dir()
    yield from (Finding("problem", text) for text in server.data_problems())
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise GpuqueueError(f"cannot write to {folder} ({error.strerror}). Set GPUQUEUE_STATE_DIR.") from None
    free_mib = shutil.disk_usage(existing).free / 2**20
    if config.on_network(existing):
        yield Finding("problem", f"{folder} is on a network file system. Set GPUQUEUE_STATE_DIR to a local disk.")
    elif free_mib < LOW_DISK_MIB:
        yield Finding("warning", f"only {format_size(free_mib)} is free in {folder}. Run `gpuqueue clean`.")
    else:
        yield Finding("ok", f"{folder} is writable, with {format_size(free_mib)} free")


def _key(client: Client) -> Iterator[Finding]:
    try:
        own, unsealed = keys.check(client.connection), keys.unsealed_jobs(client.connection)
    except Unreachable:  # the check of Redis has said so
        own, unsealed = keyring.own_key(), {}
    sealing = f"key {own.fingerprint}" if own else "a key that your first job makes"
    yield Finding("ok", f"your jobs are sealed with {sealing}")
    for user, count in sorted(unsealed.items()):
        yield Finding(
            "warning",
            f"{user} has {plural(count, 'unsealed job')}, whose environment every member can read. "
            "They can seal those with `gpuqueue key --reseal`.",
        )


CHECKS: dict[str, Callable[[Client], Iterator[Finding]]] = {
    "config": _config,
    "redis": _redis,
    "jobs": _jobs,
    "driver": _driver,
    "folders": _folders,
    "key": _key,
}


@click.command()
@click.option("--repair", is_flag=True, help="First write off the jobs that another program has deleted from Redis.")
@json_option
@with_client
def doctor(client: Client, repair: bool, as_json: bool) -> None:
    """Check Redis, the driver, versions and folders, and say what to fix."""
    found: list[tuple[str, Finding]] = []
    if repair and (ids := admin.deleted_jobs(client.connection)):
        admin.write_off(client.connection, ids)
        found.append(("jobs", Finding("ok", f"job {format_ids(ids, 10)} is written off")))
    status = 0
    for name, check in CHECKS.items():
        try:
            for finding in check(client):
                found.append((name, finding))
        except GpuqueueError as error:
            found.append((name, Finding("problem", " ".join(str(error).splitlines()))))
            status = max(status, error.exit_status)
    if as_json:
        print_json({"checks": [{"name": name, **finding._asdict()} for name, finding in found]})
    else:
        for name, (level, text) in found:
            lines = "\n".join(folded(f"{level:8} {name:8} {printable(text)}", sys.stdout, indent=18))
            click.echo(paint(level, COLOURS[level]) + lines.removeprefix(level))
    sys.exit(status or any(finding.level == "problem" for _, finding in found))
