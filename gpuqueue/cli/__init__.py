"""The `gpuqueue` command. A subcommand's module is imported only when it is used."""

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import Any

import click

from gpuqueue import __version__
from gpuqueue.cli.encoding import tolerate_missing_characters
from gpuqueue.errors import GpuqueueError

# Each command's module and summary, by its section in `--help`. What is used most comes first.
COMMANDS = {
    "Every day": {
        "submit": ("submit", "Queue a script's jobs, or one command."),
        "ls": ("inspect", "List nodes, GPUs and jobs."),
        "logs": ("inspect", "Print a job's output."),
        "show": ("inspect", "Describe one job."),
        "wait": ("wait", "Wait until jobs end."),
        "cancel": ("steer", "End jobs, waiting or running."),
        "retry": ("steer", "Queue ended jobs again."),
        "run": ("run", "Run a script's jobs on this machine, with no set-up."),
    },
    "Watch and collect": {
        "fetch": ("fetch", "Bring jobs' outputs to this machine."),
        "top": ("top", "Watch the cluster in the terminal."),
        "dashboard": ("dashboard", "Watch the cluster in a browser."),
        "usage": ("usage", "Show GPU time used and wasted, by user, node or model."),
    },
    "Work by hand": {
        "shell": ("shell", "Wait for a GPU, and open a shell on it."),
        "exec": ("exec", "Run a command or a shell beside a running job."),
        "forward": ("forward", "Bring a port of a running job to this machine."),
    },
    "Steer": {
        "requeue": ("steer", "Stop running jobs, and queue them again."),
        "update": ("steer", "Change the options of jobs, waiting or running."),
        "hold": ("steer", "Keep waiting jobs from starting."),
        "release": ("steer", "Let held jobs start."),
        "priority": ("steer", "Reorder my waiting jobs."),
    },
    "This machine's GPUs": {
        "gpus": ("gpus", "List GPUs and their processes."),
        "pick": ("pick", "Choose GPUs for a command run by hand."),
        "kill-gpu": ("kill_gpu", "End my processes on a GPU."),
    },
    "Set up my account": {
        "connect": ("joining", "Join a lab, with the line that `invite` prints."),
        "doctor": ("doctor", "Check the set-up, and say what to fix."),
        "key": ("joining", "Show or replace the key that seals my jobs."),
        "slurm": ("slurm", "Write sbatch, squeue and the rest of Slurm's commands."),
    },
    "Run the cluster": {
        "server": ("server", "Run the lab's Redis."),
        "invite": ("joining", "Print the line with which a machine joins the lab."),
        "worker": ("worker", "Offer this machine's GPUs to the queue."),
        "install": ("install", "Run the server, a worker or the dashboard as a service."),
        "drain": ("nodes", "Start no more jobs on a node or a GPU."),
        "resume": ("nodes", "Start jobs on a drained node or GPU again."),
        "forget": ("nodes", "Give up on a dead node and settle its jobs."),
        "clean": ("lab", "Delete old jobs and their logs."),
        "limit": ("limit", "Show or set the lab's limits."),
    },
}
SYNONYMS = {
    "list": "ls",
    "status": "ls",
    "ps": "ls",
    "kill": "cancel",
    "stop": "cancel",
    "rm": "cancel",
    "add": "submit",
}
GC_THRESHOLD = 100_000
MODULES = {name: module for section in COMMANDS.values() for name, (module, _) in section.items()}


class Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        # Most commands are over in a moment, and would spend a fifth of it looking for garbage among their imports.
        gc.set_threshold(GC_THRESHOLD)
        atexit.register(gc.freeze)
        tolerate_missing_characters()
        return super().main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{MODULES[cmd_name]}"), cmd_name.replace("-", "_"))
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in MODULES and not args[0].startswith("-") and not ctx.resilient_parsing:
            from difflib import get_close_matches

            meant = [SYNONYMS[args[0]]] if args[0] in SYNONYMS else get_close_matches(args[0], MODULES, 1)
            ctx.fail(f"there is no command {args[0]!r}." + "".join(f" Did you mean {name}?" for name in meant))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:9}", summary) for name, (_, summary) in section.items()])

    def invoke(self, ctx: click.Context) -> Any:
        """Turn every expected failure into a line or two and the documented exit status."""
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            path = (error.ctx or ctx).command_path
            _fail(f"{error.format_message()}\nSee `{path} --help`.", 2)
        except GpuqueueError as error:
            _fail(str(error), error.exit_status)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(141)
        except OSError as error:
            _fail(f"{error}.\nFix that and try again; `gpuqueue doctor` checks the set-up.", 1)
        except KeyboardInterrupt:
            sys.exit(130)


def _fail(message: str, status: int) -> None:
    from gpuqueue.cli.common import say

    say(f"Error: {message}")
    sys.exit(status)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option("--url", metavar="URL", help="The lab's Redis. Default: GPUQUEUE_URL, then the config file.")
@click.version_option(__version__, prog_name="gpuqueue")
def main(url: str | None) -> None:
    """A GPU job queue for research labs.

    \b
    gpuqueue submit -- python train.py    queue one command
    gpuqueue submit -f jobs.sh            queue each launch of a script
    gpuqueue COMMAND --help               the options of a command
    """
