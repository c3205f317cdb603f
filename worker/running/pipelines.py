"""Makes a pipeline's writer count as successful when it ends on SIGPIPE, as `yes` does in `yes | python train.py`.

Jobs run under `pipefail`, so that `python train.py | tee log` fails when the training does. Bash has no setting that
tells the two cases apart, and `&&` or `set -e` act on the status before anything outside the shell could correct it.
"""

import re

from gpuqueue.errors import InputError
from gpuqueue.shell.parser import Parser

# 141 is SIGPIPE's status. The trap is for `set -e`; an `||` in its place would switch that off inside the writer.
BEFORE_WRITER = "{ trap '[ $? != 141 ] || exit 0' ERR; ( "
AFTER_WRITER = " ); exit $(($? == 141 ? 0 : $?)); }"
READS_STATUS = re.compile(r"\$\{?\?|PIPESTATUS")  # which the trap would have reset
MAX_CODE_CHARS = 200_000  # longer code is data, and would hold up the worker


def parsed(code: str) -> Parser | None:
    """Return a parser that has read all of the code, or None if the code is too long or cannot be parsed."""
    if len(code) > MAX_CODE_CHARS:
        return None
    parser = Parser(code, "")
    try:
        parser.statements()
    except (InputError, RecursionError):
        return None
    return parser


def forgiving_sigpipe(code: str) -> str:
    """Return the code with each writer wrapped, on the same lines. Code that cannot be parsed is left to bash."""
    if "|" not in code or (parser := parsed(code)) is None:
        return code
    insertions = []
    for pipeline in parser.pipelines:
        for writer in pipeline.stages[:-1]:
            start, end = writer.span
            if not READS_STATUS.search(code, start, end):
                insertions += [(start, BEFORE_WRITER), (end, AFTER_WRITER)]
    for position, text in sorted(insertions, reverse=True):
        code = code[:position] + text + code[position:]
    return code
