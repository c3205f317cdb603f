"""The command `python -m benchmarks.chaos`, which makes one chaos run for each seed."""

import os
import shutil
import signal
import sys
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import click

from benchmarks.chaos import aimed, aimed_at_undo, file_audit, storm
from benchmarks.chaos.audit import Audit
from benchmarks.chaos.faults import ALL_KINDS, KINDS
from tests.lab import Lab
from tests.mounts import CAN_MOUNT, NEEDS


@click.command()
@click.argument("seeds", nargs=-1, type=int)
@click.option("--jobs", type=click.IntRange(1), default=500, show_default=True, help="At least this many, per seed.")
@click.option("--faults", type=click.IntRange(0), default=5 * len(KINDS), show_default=True, help="Per seed.")
@click.option("--wide", is_flag=True, help="Aim each fault at a job across nodes, while it gathers, runs and ends.")
@click.option("--undo", is_flag=True, help="Aim faults at scripts: before, during and after an undo.")
@click.option("--keep", type=click.Path(file_okay=False, path_type=Path), help="Copy each run's records here.")
def main(seeds: tuple[int, ...], jobs: int, faults: int, wide: bool, undo: bool, keep: Path | None) -> None:
    """Run jobs on three simulated nodes under random faults, for each of SEEDS (by default 1 to 5)."""
    if wide and undo:
        raise click.UsageError("--wide and --undo are runs of their own. Give one of them.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the lab is taken down
    struck, reruns, file_counts, clean = Counter[str](), Counter[str](), Counter[str](), True
    if not CAN_MOUNT:
        click.echo(f"No mount will hang: that {NEEDS}.")
    click.echo("SEED  JOBS  FAULTS  RERUNS  VIOLATIONS  SECONDS")
    for seed in seeds or range(1, 6):
        began = time.monotonic()
        with Lab() as lab, patch.dict(os.environ, lab.env, clear=True):
            if wide:
                audit = aimed.run(lab, seed)
            elif undo:
                audit = aimed_at_undo.run(lab, seed)
            else:
                audit = storm.run(lab, seed, jobs, faults)
            if keep:
                _keep(lab, audit, keep / str(seed))
        click.echo(
            f"{seed:4}  {len(audit.orders):4}  {len(audit.faults):6}  {audit.reruns.total():6}  "
            f"{len(audit.violations):10}  {time.monotonic() - began:7.0f}"
        )
        for violation in audit.violations:
            click.echo(f"      {violation}")
        struck.update(fault.kind for fault in audit.faults)
        reruns += audit.reruns
        file_counts += audit.file_counts
        clean &= not audit.violations
    click.echo(f"\n{'FAULT':32}  TIMES  RERUNS")
    for kind in filter(struck.get, ALL_KINDS):
        click.echo(f"{kind:32}  {struck[kind]:5}  {reruns[kind]:6}")
    if file_counts:
        click.echo(f"\n{'FILES':64}  COUNT")
        for what in file_audit.COUNTED:
            click.echo(f"{what:64}  {file_counts[what]:5}")
    sys.exit(0 if clean else 1)


def _keep(lab: Lab, audit: Audit, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "faults").write_text("".join(f"{fault}\n" for fault in audit.faults))
    (folder / "jobs").write_text("".join(f"{job} {audit.attempts[job.id]}\n" for job in audit.jobs.values()))
    for path in (lab.events_file, *lab.root.glob("*.log")):
        shutil.copy(path, folder)
    if (lab.root / "projects").exists():
        shutil.copytree(lab.root / "projects", folder / "projects", dirs_exist_ok=True)


if __name__ == "__main__":
    main()
