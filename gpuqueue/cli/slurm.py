"""`gpuqueue slurm`."""

import os
import shlex
import shutil

import click

from gpuqueue.cli.common import json_option, print_json, say
from gpuqueue.integrations.slurm import COMMANDS, write_commands
from gpuqueue.model.text import printable


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False))
@json_option
def slurm(folder: str, as_json: bool) -> None:
    """Write sbatch, srun, salloc, squeue, sacct, scancel, scontrol and sinfo into DIR. They act on this queue."""
    paths, found = write_commands(folder), shutil.which("sbatch")
    if as_json:
        print_json({"commands": paths})
        return
    click.echo(printable(f"Wrote {', '.join(COMMANDS)} to {os.path.dirname(paths[0])}."))
    if found != paths[0]:
        click.echo(printable(f"To use them: export PATH={shlex.quote(os.path.dirname(paths[0]))}:$PATH"))
        if found:
            say(f"Note: they will then hide {found} and the commands beside it.")
