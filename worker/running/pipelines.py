"""Makes a pipeline's writer count as successful when it ends on SIGPIPE, as `yes` does in `yes | python train.py`.

Jobs run under `pipefail`, so that `python train.py | tee log` fails when the training does. Bash has no setting that
tells the two cases apart, and `&&` or `set -e` act on the status before anything outside the shell could correct it.
"""

import re

from gpuqueue.errors import InputError
from gpuqueue.planner.syntax.parser import PIPE, Parser
from gpuqueue.planner.syntax.tree import Stage

# 141 is SIGPIPE's status. The trap is for `set -e`; an `||` in its place would switch that off inside the writer.
BEFORE = "{ trap '[ $? != 141 ] || exit 0' ERR; ( "
AFTER = " ); exit $(($? == 141 ? 0 : $?)); }"
READS_STATUS = re.compile(r"\$\{?\?|PIPESTATUS")  # which the trap would have reset
MOST_CHARS = 200_000  # longer code is data, and would hold up the worker


class _WriterFinder(Parser):
    def __init__(self, text: str, source: str, first_line: int = 1) -> None:
        super().__init__(text, source, first_line)
        self.insertions: list[tuple[int, str]] = []

    def _stage(self) -> Stage:
        start, stage = self.at, super()._stage()
        self.skip()
        if PIPE.match(self.text, self.at) and not READS_STATUS.search(self.text, start, self.at):
            self.insertions += [(start, BEFORE), (self.at, AFTER)]
        return stage


def forgiving_sigpipe(code: str) -> str:
    """Return the code with each writer wrapped, on the same lines. Code that cannot be parsed is left to bash."""
    if "|" not in code or len(code) > MOST_CHARS:
        return code
    finder = _WriterFinder(code, "")
    try:
        finder.statements()
    except (InputError, RecursionError):
        return code
    for at, text in sorted(set(finder.insertions), reverse=True):
        code = code[:at] + text + code[at:]
    return code
