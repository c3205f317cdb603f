"""Has bash check a script's syntax, and looks for the cause of an error, which is often far above the reported line."""

import itertools
import re
import subprocess
from typing import NamedTuple

from gpuqueue.planner.evaluate.bash import bash, to_bytes
from gpuqueue.shell.location import Location

# What in a script may be behind its syntax error.
ADVICE = {
    r"""(?m)^\s*(["'])\1\1""": 'Bash has no """ comments: start each line of such a block with #.',
    "[\xa0\u200b\x1b]": "The file holds no-break spaces or other invisible characters. Type the lines with them again.",
}
# A backslash at a line's end makes the keyword below it an argument of the command above.
JOINED_KEYWORD = re.compile(
    r"\\(?=\n[ \t]*(done|fi|esac|\}|then|do|elif|if|for|while|until|case)(?![^\s;&|)<>]))",
)
MAX_SUSPECTS = 50  # each costs a run of bash


class SyntaxFault(NamedTuple):
    line: int
    message: str


def check_syntax(text: str, source: str) -> None:
    """Raise if bash cannot read the script."""
    if not (fault := _first_fault(text)):
        return
    if backslash := _backslash_behind(fault, text):
        place = Location(source, text.count("\n", 0, backslash.start()) + 1)
        cause = f"syntax error: the backslash at this line's end joins the `{backslash[1]}` below it to the command."
        raise place.error(cause, "Remove that backslash.")
    advice = next((advice for sign, advice in ADVICE.items() if re.search(sign, text)), "Correct the line.")
    last_line = text.rstrip("\n").count("\n") + 1
    if "unexpected end of file" in fault.message:
        if text.rstrip("\n").endswith("\\"):
            advice = "Remove the backslash at its end, and add the command, `done`, `fi`, `esac` or `}` that it lacks."
        elif advice == "Correct the line.":
            advice = "Add the command, `done`, `fi`, `esac` or `}` that the script lacks."
    raise Location(source, min(fault.line, last_line)).error(f"{fault.message}.", advice)


def _first_fault(text: str) -> SyntaxFault | None:
    result = subprocess.run([bash(), "-n", "-O", "extglob"], input=to_bytes(text), capture_output=True, env={})
    for line, message in re.findall(r"line (\d+): (.*)", result.stderr.decode(errors="replace")):
        if result.returncode and not message.startswith("warning"):
            return SyntaxFault(int(line), message)
    return None


def _backslash_behind(fault: SyntaxFault, text: str) -> re.Match[str] | None:
    """Return the first backslash that causes the fault. One in a comment, in quotes or after `;` does no harm."""
    suspects = list(JOINED_KEYWORD.finditer(text))
    mended = JOINED_KEYWORD.sub(" ", text)
    remaining = _first_fault(mended) if suspects else fault
    if remaining == fault:
        return None
    for suspect in itertools.islice(suspects, MAX_SUSPECTS):
        if _first_fault(f"{mended[: suspect.start()]}\\{mended[suspect.end() :]}") != remaining:
            return suspect
    return None
