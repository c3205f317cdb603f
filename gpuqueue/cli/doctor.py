"""`gpuqueue doctor`."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import click

from gpuqueue import __version__, config, seal
from gpuqueue.cli.common import folded, json_option, print_json, with_client
from gpuqueue.cli.render.table import paint
from gpuqueue.client import Client, store_of
from gpuqueue.client.terms import defaults
from gpuqueue.errors import GpuqueueError
from gpuqueue.store import health, nodes
from gpuqueue.text import printable
from gpuqueue.units import format_size, plural

LOW_DISK_MIB = 1024
CLOCK_SKEW_S = 60
COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


class Finding(NamedTuple):
    level: str
    text: str


def _config(client: Client) -> Iterator[Finding]:
    defaults()
    config.timings()
    path = config.config_file()
    if path.exists() and path.stat().st_mode & 0o077 and "@" in str(config.read_toml(path).get("url", "")):
        yield Finding("problem", f"{path} holds the Redis password and others can read it. Run `chmod 600 {path}`.")
    else:
        yield Finding("ok", f"gpuqueue {__version__}; the settings are valid")


def _redis(client: Client) -> Iterator[Finding]:
    store = store_of(client)
    where = "your private Redis" if store.private else f"Redis at {store.address}"
    yield Finding("ok", f"{where} answers (version {health.info(store)['redis_version']})")
    yield from (Finding("warning", text) for text in health.warnings(store))
    if health.syncs_every_write(store) is False:
        yield Finding("warning", "a crash of Redis can lose the last second's submits. Set `appendfsync always`.")
    roster = nodes.read(store)
    if abs(roster.now - time.time()) > CLOCK_SKEW_S:
        yield Finding("warning", "this machine's clock is over a minute from Redis's. Turn on time synchronisation.")
    live = [node for node in roster.nodes if node.state != "offline"]
    if live:
        yield Finding("ok", f"{plural(len(live), 'worker')} up")
    else:
        yield Finding("warning", "no worker is up. Run `gpuqueue worker` on each GPU server.")
    for node in roster.nodes:
        if node.state == "offline":
            yield Finding("warning", f"{node.name} is offline. Start its worker, or `gpuqueue forget {node.name}`.")
            continue
        if node.version != __version__:
            yield Finding("warning", f"{node.name} runs version {node.version}. Upgrade the older one.")
        yield from (Finding("problem", f"{node.name} {why}.") for why in (node.problem, *node.refusals.values()) if why)
        for gpu in node.gpus:
            if gpu.problem:
                yield Finding(
                    "problem", f"{node.name}:{gpu.index} is unavailable: {gpu.problem}. See nvidia-smi there."
                )
    if len({node.user for node in roster.nodes}) > 1 and not seal.own_key():
        yield Finding("warning", "others use this Redis, and can read your jobs' environment. Run `gpuqueue key`.")


def _driver(client: Client) -> Iterator[Finding]:
    from gpuqueue.devices.ledger import Ledger
    from gpuqueue.devices.nvml import Nvml
    from gpuqueue.worker.monitor import Monitor

    try:
        source = Nvml()
    except GpuqueueError as error:
        yield Finding("warning", f"{str(error).splitlines()[0]} That is fine on a machine that only submits.")
        return
    gpus = Monitor(source, range(source.count), lambda: None).readings()
    yield Finding("ok", f"the NVIDIA driver shows {plural(len(gpus), 'GPU')}")
    yield from (Finding("problem", f"GPU {g.index}: {g.problem}. See nvidia-smi.") for g in gpus if g.problem)
    with Ledger(source.ledger_dir).locked(gpu.uuid for gpu in gpus if not gpu.problem):
        pass


def _folders(client: Client) -> Iterator[Finding]:
    folder = config.state_dir()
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
    own = seal.own_key()
    yield Finding("ok", f"jobs are sealed with key {own.fingerprint}" if own else "no key, so jobs are not sealed")


CHECKS: dict[str, Callable[[Client], Iterator[Finding]]] = {
    "config": _config,
    "redis": _redis,
    "driver": _driver,
    "folders": _folders,
    "key": _key,
}


@click.command()
@json_option
@with_client
def doctor(client: Client, as_json: bool) -> None:
    """Check Redis, the driver, versions and folders, and say what to fix."""
    found: list[tuple[str, Finding]] = []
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
    for name, (level, text) in [] if as_json else found:
        lines = "\n".join(folded(f"{level:8} {name:8} {printable(text)}", sys.stdout, indent=18))
        click.echo(paint(level, COLOURS[level]) + lines.removeprefix(level))
    sys.exit(status or any(finding.level == "problem" for _, finding in found))
