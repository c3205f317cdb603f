"""Opens the jobs that release 0.2 stored with `--snapshot`. Their seals keep a migration from rewriting them.

Such a job runs from a folder in its checkout's `.git`, and its command and set-up were rewritten to lead there. It
still runs so. To give it new code, or to copy it, those changes have to be taken back.
"""

import re
import shlex
from dataclasses import replace

from gpuqueue.model.environment import SNAPSHOT_VARIABLE
from gpuqueue.planner.plan import Step
from gpuqueue.snapshots.project import root_of

IN_TREE = f'"${SNAPSHOT_VARIABLE}"/'
ON_PATH = f'"${{{SNAPSHOT_VARIABLE}%/*}}"/python:'
SET_UP = re.compile(rf'\n?\[ -r "\$\{{{SNAPSHOT_VARIABLE}%/\*\}}"/manifest\.json .*?_IN_PYTHON', re.DOTALL)


def as_typed(step: Step) -> Step:
    """Return the job as it runs on its checkout's own paths."""
    command = step.command.replace(IN_TREE, shlex.quote(root_of(step.cwd).spelled) + "/").replace(ON_PATH, "")
    prelude = SET_UP.sub("", step.prelude).replace(ON_PATH, "")
    env = {name: value for name, value in step.env.items() if name != SNAPSHOT_VARIABLE}
    return replace(step, command=command, prelude=prelude, env=env)
