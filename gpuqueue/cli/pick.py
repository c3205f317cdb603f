"""`gpuqueue pick`: choose GPUs for a command that is run by hand."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from typing import NoReturn

import click
import psutil

from gpuqueue.cli.common import Between, say
from gpuqueue.devices import holder
from gpuqueue.devices.ranking import rank
from gpuqueue.devices.sensors import Reading
from gpuqueue.errors import GpuqueueError, InputError
from gpuqueue.local.pick import Choice, Pick, Picker, in_job, selection
from gpuqueue.model.parsers import MAX_GPUS
from gpuqueue.model.units import parse_size


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--select", metavar="GPUS", help="'*' is the best GPU, '**' the best two, '6 7' those.")
@click.option("--gpus", "count", metavar="N", type=Between(1, MAX_GPUS), help="The best N GPUs.")
@click.option("--mem", metavar="SIZE", help="Hold only this much of each GPU, such as 8G. Default: all of it.")
@click.option("--export", is_flag=True, help='Hold the GPUs for this shell: eval "$(gpuqueue pick --export)".')
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def pick(select: str | None, count: int | None, mem: str | None, export: bool, command: tuple[str, ...]) -> None:
    """Run COMMAND on the best GPUs, which other picks and the queue then avoid. With no command, rank the GPUs."""
    if select is not None and count:
        raise InputError("--select and --gpus both say which GPUs to take. Give one of them.")
    if export and command:
        raise InputError("--export takes no command. Give one or the other.")
    mem_mib = None if mem is None else parse_size(mem)
    choose = selection("*" * (count or 1) if select is None else select, mem_mib)
    shell_pid = _calling_shell() if export else None
    with Picker(shell_pid) as picker:
        if not (command or export):
            click.echo(_overview(picker, choose, must_fit=(select, count, mem) != (None, None, None)))
            return
        if (select, count, mem) == (None, None, None) and os.isatty(0) and os.isatty(2) and not in_job():
            click.echo(_overview(picker, choose, must_fit=False), err=True)
            taken = _ask(picker)
        else:
            taken = picker.take(choose, mem_mib)
    say(f"Using GPU {', '.join(map(str, taken.indexes))}." + (f" Warning: {taken.warning}" if taken.warning else ""))
    if shell_pid:
        _hold_for(shell_pid, taken)
        click.echo("\n".join(f"export {name}={shlex.quote(value)};" for name, value in taken.environ.items()))
    else:
        _exec(command, taken)


def _overview(picker: Picker, choose: Choice, must_fit: bool) -> str:
    """Return the ranked GPUs and a recommendation. If none has room and `must_fit` is set, raise the error."""
    from gpuqueue.cli.render.gpu_tables import ranked_table

    readings = picker.read()
    offers = picker.offers([gpu for gpu, _ in readings])
    shown = [picker.with_claims(readings[gpu.index].gpu) for gpu in rank(offers)]
    table = ranked_table([Reading(gpu, readings[gpu.index].sensors) for gpu in shown])
    try:
        return f"{table}\nRecommended: GPU {', '.join(str(gpu.index) for gpu in choose(offers))}"
    except GpuqueueError:
        if must_fit:
            raise
        return f"{table}\nNo GPU has room now. `gpuqueue shell` waits for one."


def _ask(picker: Picker) -> Pick:
    while True:
        click.echo("GPUs (* is the best, ** the best two, or ids) [*]: ", nl=False, err=True)
        if not (answer := sys.stdin.readline()):
            raise GpuqueueError("no GPU was chosen. Answer the question, or pass --select.")
        try:
            return picker.take(selection(answer.strip() or "*"))
        except InputError as error:
            say(str(error))


def _exec(command: tuple[str, ...], taken: Pick) -> NoReturn:
    """Replace this process with the command, so that it holds the GPUs, gets the signals and sets the exit status."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and that would be inherited
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, os.environ | taken.environ)
    except (OSError, ValueError) as error:
        say(f"Error: cannot run {command[0]!r} ({getattr(error, 'strerror', error)}). Check its name and PATH.")
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)


def _calling_shell() -> int:
    """Return the pid of the shell that ran `eval "$(gpuqueue pick --export)"`.

    A subshell or a wrapper may stand in between. Those write to the same pipe as this process, and the shell does not.
    """
    ours = os.readlink("/proc/self/fd/1")
    if not ours.startswith("pipe:"):
        return os.getppid()
    for ancestor in psutil.Process().parents():
        with suppress(OSError):
            if os.readlink(f"/proc/{ancestor.pid}/fd/1") == ours:
                continue
        return ancestor.pid
    return os.getppid()


def _hold_for(shell_pid: int, taken: Pick) -> None:
    """Start a small process that keeps the picked GPUs claimed until the shell ends."""
    if fds := [entry.fd for entry in taken.entries]:
        subprocess.Popen(
            [sys.executable, "-I", "-S", holder.__file__, str(shell_pid), *map(str, fds)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=fds,
            cwd="/",
            start_new_session=True,
        )
