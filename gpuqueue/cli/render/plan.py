"""Draws the plan that `--dry-run` prints."""

import click

from gpuqueue.cli.render.table import paint
from gpuqueue.client.submit import Submission, working_directory
from gpuqueue.model.begin import AT_ONCE
from gpuqueue.model.text import printable
from gpuqueue.model.units import format_ids, format_size, plural


def print_plan(submission: Submission) -> None:
    plan, here = submission.plan, working_directory()
    links = [f"after {format_ids((m + 1 for m in gate.members), 6)}: {gate.reason}" for gate in plan.gates]
    indent, lines = len(str(len(plan.steps))), []
    for number, (step, options) in enumerate(zip(plan.steps, submission.options, strict=True), 1):
        facts = [
            submission.names[number - 1],
            f"line {step.line}" if step.line else "",
            plural(options.gpus, "GPU") if options.gpus else "CPU",
            format_size(options.mem_mib) if options.mem_mib and options.gpus else "",
            *options.asked.describe(),
            f"on each of {options.ranks} nodes" if options.ranks > 1 else "",
            f"--begin {options.begin}" if options.begin != AT_ONCE else "",
            f"in {step.cwd}" if step.cwd != here else "",
        ]
        first, *more = map(printable, step.command.split("\n"))
        notes = [", ".join(filter(None, facts)), *(links[gate] for gate in step.after)]
        lines.append(f"{number:{indent}}  {paint(first, None)}")
        lines += [f"{'':{indent}}  {paint(text, None)}" for text in more]
        lines += [f"{'':{indent}}    {paint(printable(note), 'dim')}" for note in notes]
    click.echo("\n".join([*lines, f"{plural(len(plan.steps), 'job')}; nothing was queued."]))
