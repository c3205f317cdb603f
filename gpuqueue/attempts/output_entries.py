"""Sorts the end of a job's output into exceptions, errors, signs of work and noise, by the form of each line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from gpuqueue.attempts import error_texts as texts

MAX_LINES = 1500
MAX_LINE_CHARS = 1000
LEVEL_CHARS = 100  # how far into a line a logger's prefix may reach
ERROR_LEVELS = ("E", "C", "F")
PROSE_CHARS = 80  # a longer sentence right after an exception is more of its message
IGNORED_BLOCKS = ("Exception ignored", "Error in atexit")
THREAD_BLOCK = "Exception in thread"
CHAINS = ("During handling of the above exception", "The above exception was the direct cause")
# An exception that nothing caught has passed through one of these. A caught one's traceback begins at its `try`.
OUTERMOST_FRAMES = ("in <module>", "in _run_module_as_main", "in _bootstrap")

ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*\x07?)|\x08")
PREFIXES = re.compile(
    r"(?:\[(?:rank|default) ?\d+\]: ?|\[\d+,\d+\]<std\w+>: ?|\([\w.= ]{0,60}pid=[^)]{1,40}\) ?|\d{1,3}: "
    r"|\[?\d{4}-\d\d-\d\d[ T][\d:.,]+(?:Z| ?[-+]\d\d:?\d\d)?\]?:?(?: - | |(?=\[))"
    r"|ERROR \d\d-\d\d [\d:]+ \[?[\w./]+:\d+\] ?| {0,8}\| )*"
)
LEVEL = re.compile(
    r"\b(DEBUG|INFO|SUCCESS|WARN(?:ING)?|ERROR|CRITICAL|FATAL)\b"
    r"|(?:^|\[|level\w{0,4}\W{1,4})(?i:(debug|info|warn(?:ing)?|error|critical|fatal))(?: *\]|[\"']| \w+=)"
    r"|(?:^|[\[ ])([IWEF])(?:\d{3,4} [\d:]{8}| [\w./-]+:\d+\])"  # glog
    r"|(?:^|: )\w*([Ww]arning): "
)
GLOG_PREFIX = re.compile(r"^[IWEF]\d{4} [\d:.]+ +\d+ [\w./-]+:\d+\] ")
BAR = re.compile(r".*(?:it/s|s/it)[^\]]{0,200}\]")
FRAME = re.compile(r'[ >] File "')
STACK_OR_TABLE = re.compile(r"(?:frame )?#\d+|.*\b0x[\da-f]{4}|[│╭╰]|.*\|$")
EXCEPTION = re.compile(r"(?:[\w.]*(?:\wError|Exception|Interrupt)(?::|$|\(| \(see above)| *what\(\): )")
ANY_EXCEPTION = re.compile(r"[A-Za-z_][\w.]*(?::|$)")  # believed only at the end of a traceback
SIGNAL_NAMES = {
    "Segmentation fault": "SIGSEGV",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Aborted": "SIGABRT",
    "Killed": "SIGKILL",
}
SIGNAL_REPORT = re.compile(
    rf"(?:.*: line \d+: +\d+ |Fatal Python error: )?({'|'.join(SIGNAL_NAMES)})(?:$|  | \(core| (?=\S*/|python))"
)
WORD = re.compile(r"(?<![\w./=-])[^\W\d_]{2,}(?![\w/=-]|\.\w)")  # not a path, a figure or a setting
FIGURES = re.compile(r"[-+]?\d[\d.,e+-]*|\s+")


class Kind(Enum):
    EXCEPTION = auto()
    ECHO = auto()  # an exception that only says that another process failed
    ERROR = auto()  # a message that is logged as an error, or reads like one
    SIGNAL = auto()  # bash or Python says that a signal has ended a program; its text is the signal's name
    PLAIN = auto()  # any other line without a log level, as `sys.exit` prints one
    RECORD = auto()  # a line that is logged below the level of an error
    PROGRESS = auto()
    BAR = auto()  # an unfinished progress bar, which a dying program draws once more
    ASIDE = auto()  # says nothing of its own: a stack frame, more of a message, or only that the job ends


class Severity(Enum):
    """What the form of an error says of whether it ended the job."""

    DISMISSED = auto()  # the program said that it goes on
    CAUGHT = auto()  # the program caught or logged it, and was free to go on
    UNKNOWN = auto()
    FATAL = auto()  # nothing seems to have caught it, or the program said that it gives up


SEVERITIES = {"": Severity.UNKNOWN, "C": Severity.FATAL, "F": Severity.FATAL}  # by log level


@dataclass(frozen=True)
class Entry:
    kind: Kind
    text: str
    severity: Severity = Severity.UNKNOWN
    level: str = ""  # the first letter of its log level
    is_progress: bool = False  # it seems to be a step of the job's work
    frame: str = ""  # an exception's innermost, with its source code
    is_chained: bool = False  # it was raised while the exception before it was being handled
    is_in_thread: bool = False


@dataclass
class _Traceback:
    """What is known about the exception that is being printed."""

    heading: Entry | None = None  # the line before it
    has_begun: bool = False
    first_frame: str = ""
    frame: str = ""  # the innermost so far, with its source code; empty outside a traceback
    is_chained: bool = False
    is_in_thread: bool = False
    is_ignored: bool = False


def parse(tail: str) -> Iterator[Entry]:
    """Yield an entry for each exception, and for each other line that is not a launcher's or a logger's own."""
    traceback, messages = _Traceback(), _Messages()
    for raw in ESCAPES.sub("", tail).replace("\r", "\n").rsplit("\n", MAX_LINES)[-MAX_LINES:]:
        bar = BAR.match(raw := raw[:MAX_LINE_CHARS])  # an error can follow a bar on the same line
        rest = raw[bar.end() :] if bar else raw
        line = PREFIXES.sub("", rest, count=1).rstrip()
        text = line.lstrip()
        if FRAME.match(line):
            traceback.frame = text.rpartition(",")[2] or text
            traceback.first_frame = traceback.first_frame or text
            traceback.is_ignored |= bool(texts.CLEAN_UP_FRAMES.search(text))
        elif "Traceback (most recent call last)" in line:
            traceback.has_begun, traceback.first_frame, traceback.heading = True, "", messages.last
        elif line.startswith(IGNORED_BLOCKS):
            traceback.is_ignored = True
        elif line.startswith(THREAD_BLOCK):
            traceback.is_in_thread = True
        elif line.startswith(CHAINS):
            traceback.is_chained = True
        elif EXCEPTION.match(line) or (traceback.frame and ANY_EXCEPTION.match(line)):
            entry = _exception(text.removeprefix("what():").strip(), traceback, is_native="what():" in line)
            messages.note_exception(entry)
            if not traceback.is_ignored:
                yield entry
            traceback = _Traceback()
        elif traceback.frame and line.startswith(" "):
            traceback.frame += line
        elif text:
            traceback.frame = ""
            if not texts.CLOSING.search(text.lower()):
                yield messages.sort(line, _level(rest))
        elif bar:
            yield Entry(Kind.PROGRESS if "100%" in raw else Kind.BAR, "", is_progress=True)


def _exception(text: str, traceback: _Traceback, is_native: bool) -> Entry:
    kind = Kind.ECHO if texts.ECHOES.search(text.lower()) else Kind.EXCEPTION
    severity = Severity.FATAL if is_native else _severity(text, traceback)
    return Entry(
        kind,
        text,
        severity,
        frame=traceback.frame,
        is_chained=traceback.is_chained,
        is_in_thread=traceback.is_in_thread,
    )


def _severity(text: str, traceback: _Traceback) -> Severity:
    if not traceback.has_begun and not traceback.first_frame:
        return Severity.DISMISSED if texts.GOES_ON.search(text.lower()) else Severity.CAUGHT
    looks_uncaught = not traceback.first_frame or traceback.first_frame.endswith(OUTERMOST_FRAMES)
    heading = traceback.heading
    # A record of a lower level stands before many an uncaught exception, by chance.
    if (
        not heading
        or heading.kind in (Kind.EXCEPTION, Kind.ECHO)
        or (looks_uncaught and heading.level not in ERROR_LEVELS)
    ):
        return Severity.FATAL if looks_uncaught and not traceback.is_in_thread else Severity.CAUGHT
    if texts.GIVES_UP.search(heading.text.lower()):
        return Severity.FATAL
    return heading.severity if heading.severity in (Severity.DISMISSED, Severity.FATAL) else Severity.CAUGHT


def _level(line: str) -> str:
    """Return the first letter of the line's log level, or nothing."""
    match = LEVEL.search(line, 0, LEVEL_CHARS)
    return match[match.lastindex or 0][0].upper() if match else ""


class _Messages:
    """Sorts the lines outside tracebacks, each in the light of those before it."""

    def __init__(self) -> None:
        self.last: Entry | None = None
        self._open_message = ""  # the last line of an exception's message, which the next line may continue
        self._first_of_shape: dict[str, str] = {}  # a line's shape is its text without the figures
        self._launcher_reports = False

    def note_exception(self, entry: Entry) -> None:
        self.last, self._open_message = entry, entry.text
        self._launcher_reports = entry.kind is Kind.ECHO and entry.severity is Severity.FATAL

    def sort(self, line: str, level: str) -> Entry:
        text = GLOG_PREFIX.sub("", line.lstrip(), count=1) or line
        continues = not level and self._continues(line)
        entry = Entry(Kind.ASIDE, text) if continues else self._by_content(text, level)
        if entry.kind is Kind.PROGRESS:  # the job has gone on to another program
            self._launcher_reports = False
        elif self._launcher_reports:
            entry = replace(entry, kind=Kind.ASIDE)
        self.last, self._open_message = entry, text if continues and self._open_message else ""
        return entry

    def _continues(self, line: str) -> bool:
        """Return whether a line belongs to what was printed before it."""
        lower = line.strip().lower()
        if texts.PROGRESS.search(lower):
            return False
        if line[0].isspace():
            return bool(self.last and self.last.kind not in (Kind.PLAIN, Kind.PROGRESS))
        if STACK_OR_TABLE.match(line) and not texts.reads_like_error(lower):
            return True
        before = self._open_message
        is_prose = line[0].isupper() and (len(line) > PROSE_CHARS or line.endswith("."))
        if not before or texts.GOES_ON.search(lower):
            return False
        return before.endswith((":", ",")) or line.endswith(":") or is_prose or bool(texts.CUDA.search(lower))

    def _by_content(self, text: str, level: str) -> Entry:
        lower = text.lower()
        if report := SIGNAL_REPORT.match(text):
            return Entry(Kind.SIGNAL, SIGNAL_NAMES[report[1]])
        goes_on = bool(texts.GOES_ON.search(lower))
        is_error = level in ERROR_LEVELS or (not level and texts.reads_like_error(lower))
        severity = Severity.DISMISSED if goes_on else SEVERITIES.get(level, Severity.CAUGHT)
        names_progress = not is_error and bool(texts.PROGRESS.search(lower))
        if not (goes_on or names_progress) and _only_says_that_it_ends(lower):
            return Entry(Kind.ASIDE, text, Severity.FATAL if is_error else severity, level)
        if is_error:
            return Entry(Kind.ERROR, text, severity, level)
        # A loop prints one line again and again with other figures, whatever its words are.
        is_repeat = self._first_of_shape.setdefault(FIGURES.sub("", text), text) != text
        kind = Kind.PROGRESS if is_repeat and names_progress else Kind.RECORD if level else Kind.PLAIN
        return Entry(kind, text, severity, level, is_progress=is_repeat or names_progress)


def _only_says_that_it_ends(lower: str) -> bool:
    """Return whether a line names no cause, as in "Cleaning up" or "train.py failed with exit code 1"."""
    message = texts.LOGGER_PREFIX.sub("", lower, count=1)
    if texts.WINDS_DOWN.search(message) and not texts.reads_like_error(message):
        return True
    words = WORD.findall(re.sub(r"\[[^\]]*\]", "", message))
    return all(map(texts.SAYS_NO_CAUSE.fullmatch, words))
