"""Follows the end of a job's output, and keeps the errors that the job was not seen to outlive."""

import re
from dataclasses import dataclass, field

from gpuqueue.attempts import error_texts as texts
from gpuqueue.attempts.output_entries import Entry, Kind, Severity, parse

# So many lines of progress show that a job outlived any error. A dying job still closes one bar per rank.
SURVIVED_AFTER_LINES = 20
# So many lines of any work show it, if the job then ends with other words. An error of unknown severity may come from
# C, which prints what it had buffered as it exits.
WORK_TO_OUTLIVE = {Severity.DISMISSED: 0, Severity.CAUGHT: 1, Severity.UNKNOWN: 8}
MAX_DETAILS = 60  # native code prints its stack after an error
NAME_ONLY = re.compile(r"[\w.]+")


@dataclass
class Suspect:
    """An error that may have ended the job, and what the job has done since."""

    lines: list[str]  # the error, or a chain of exceptions with its cause first
    severity: Severity
    oom: str = ""  # the line that says that GPU memory ran out
    pinning: bool = False  # it failed to pin host memory, which CUDA reports in the same words
    is_raised: bool = False  # it is an exception, and not only a message
    details: list[str] = field(default_factory=list)  # the errors and asides around it
    work_lines: int = 0
    progress_lines: int = 0

    @property
    def is_outlived(self) -> bool:
        """Return whether the job had got past this error, if it goes on to end with other words."""
        return self.severity in WORK_TO_OUTLIVE and self.work_lines >= WORK_TO_OUTLIVE[self.severity]


class LastOutput:
    """What a job printed since it was last seen to be well."""

    def __init__(self, shared: bool) -> None:
        self.exception: Suspect | None = None  # the last one, or a message that GPU memory ran out
        self.message: Suspect | None = None  # the last error since then that is no exception
        self.echo = ""  # an exception that only says that another process failed
        self.signal = ""  # one that is said to have ended a program, if the job has done nothing since
        self.first_cuda_error = ""  # one that spoils all later CUDA calls
        self.last_logged_error = ""  # even if it was outlived
        self.last_line = ""  # since the last progress, even if it says little
        self._last_plain: Entry | None = None  # the job's last words if nothing follows, and else a line of its work
        self._oom_warning = ""  # a library's, which explains a vague exception right after it
        self._handles_oom = False  # the program has said that it goes on with less memory
        self._handled_oom = ""  # the line in which it said so, until it has done anything else
        self._progress_since_cuda_error = 0
        self._shared = shared

    @property
    def last_words(self) -> str:
        return self._last_plain.text if self._last_plain else ""

    @property
    def sequel(self) -> str:
        """Return what the job said of its own after the error that is the suspect."""
        if self._last_plain and not self._last_plain.is_progress:
            return self._last_plain.text
        return self.message.lines[0] if self.exception and self.message else ""

    def add(self, entry: Entry) -> None:
        lower = entry.text.lower()
        if self._note_cuda_error(entry, lower):
            return
        if entry.kind not in (Kind.ASIDE, Kind.ECHO):
            self.signal = ""
        if entry.kind is Kind.SIGNAL:
            self.signal = entry.text
        elif entry.kind is Kind.ECHO:
            self._add_echo(entry)
        elif entry.kind is Kind.EXCEPTION:
            self._add_exception(entry, lower)
        elif self._is_oom(lower) and not (self.exception and self.exception.pinning):
            self._add_oom_message(entry, lower)
        elif self._handled_oom and texts.NOTHING_FITS.search(lower):
            self.exception = Suspect([self._handled_oom], Severity.FATAL, self._handled_oom)
        elif entry.kind is Kind.ASIDE or self._is_about_oom(entry, lower):
            self._add_aside(entry)
        elif entry.kind is Kind.ERROR:
            self._add_error(entry, lower)
        else:
            self._add_work(entry)

    def conclude(self, is_killed: bool, has_last_words: bool) -> None:
        """Drop the errors that cannot be why the job ended.

        `is_killed` says that a signal ended it which no program raises on itself. After any signal, its last line was
        only a part of its work.
        """
        if not has_last_words:
            self._count_last_plain()
        if self._last_plain or is_killed:
            self._drop_outlived()
        if self.message and self.message.severity is Severity.DISMISSED:
            self.message = None
        if exception := self.exception:
            is_dismissed = exception.severity is Severity.DISMISSED and (exception.oom or exception.work_lines)
            went_on = exception.progress_lines and (is_killed or (exception.work_lines and not exception.is_raised))
            if is_dismissed or (went_on and (is_killed or exception.severity is not Severity.FATAL)):
                self.exception = None

    def _note_cuda_error(self, entry: Entry, lower: str) -> bool:
        """Keep the first error that spoils CUDA, and return whether the entry is a kernel's assertion.

        That is printed by each of the kernel's threads, and may come after the errors that it has caused.
        """
        if assertion := "block: [" in lower and texts.KERNEL_ASSERTION.search(entry.text):
            if "in a GPU kernel" not in self.first_cuda_error:
                self.first_cuda_error = f"{assertion[2]} in a GPU kernel, at {assertion[1]}"
            self._progress_since_cuda_error = 0
        elif texts.STICKY_ERRORS.search(lower) and not self.first_cuda_error and not self._is_failing_of_oom():
            self.first_cuda_error, self._progress_since_cuda_error = entry.text, 0
        return bool(assertion)

    def _add_echo(self, entry: Entry) -> None:
        if entry.is_chained and self.exception and NAME_ONLY.fullmatch(self.exception.lines[0]):
            self.exception = None  # a bare `queue.Empty` that was caught explains nothing
        if self._last_plain:
            self._drop_outlived()
        self.echo = entry.text.rstrip(":")

    def _add_exception(self, entry: Entry, lower: str) -> None:
        before = self.exception
        if entry.is_in_thread and before and before.severity is Severity.FATAL and not before.progress_lines:
            return  # threads trip over what a dying program takes down
        self._count_last_plain()
        after = Suspect([entry.text], entry.severity, is_raised=True)
        if before and self._leads_to(before, entry, lower):
            after.oom, after.pinning = before.oom, before.pinning
            if entry.is_chained:
                after.lines[:0] = [line for line in before.lines if not NAME_ONLY.fullmatch(line)]
            if entry.is_chained and before.severity is not Severity.CAUGHT:
                after.severity = before.severity  # only the first traceback of a chain stands under its log record
        if self._is_oom(lower):
            pins = after.pinning or texts.PINS_HOST_MEMORY.search(entry.frame.lower())
            after.pinning = bool(pins) and not texts.NAMES_THE_GPU.search(lower)
            after.oom = after.oom if after.pinning else entry.text
            if after.severity is Severity.DISMISSED and not entry.is_chained:
                self._handles_oom = True
        elif not after.oom and self._handled_oom and self._gives_up(lower):
            after.oom = self._handled_oom
        elif not after.oom and texts.VAGUE.search(lower):
            after.oom = self._oom_warning
        if not NAME_ONLY.fullmatch(entry.text):  # else what was printed before it may be all that there is to go on
            self.message = None
        self.exception, self.echo, self._handled_oom = after, "", ""

    def _leads_to(self, before: Suspect, exception: Entry, lower: str) -> bool:
        """Return whether an exception is the aftermath of the error before it."""
        if exception.is_chained:  # a program may do all its further work in the handler
            return not (before.oom and self._handles_oom) or self._gives_up(lower)
        # Other ranks, loaders and threads fail in turn when one process runs out of memory.
        is_failing = not before.is_outlived and not before.progress_lines
        return is_failing and (before.is_raised or bool(texts.VAGUE.search(lower)))

    def _add_oom_message(self, entry: Entry, lower: str) -> None:
        if texts.GOES_ON.search(lower):
            self._handles_oom, self._handled_oom = True, entry.text
            self.exception = self.message = self._last_plain = None
        elif entry.level == "W":
            self._oom_warning = entry.text
        elif self.exception and (self._is_failing_of_oom() or entry.kind is Kind.ASIDE):
            self.exception.oom = self.exception.oom or entry.text
        else:
            severity = Severity.FATAL if texts.FAILED_CALL.search(lower) else Severity.CAUGHT
            self.exception, self.message, self._last_plain = Suspect([entry.text], severity, entry.text), None, None

    def _add_aside(self, entry: Entry) -> None:
        self.last_line = entry.text
        if suspect := self.message or self.exception:
            if suspect.lines[-1].endswith(":") and suspect.is_raised:  # its message is on this line
                suspect.lines[-1] += f" {entry.text}"
            if len(suspect.details) < MAX_DETAILS:
                suspect.details.append(entry.text)

    def _add_error(self, entry: Entry, lower: str) -> None:
        self._count_last_plain()
        self._note_going_on(entry)
        self._drop_outlived()
        self._handled_oom = ""
        if self.exception and self._is_failing_of_oom() and texts.VAGUE.search(lower):
            self.exception.severity = Severity.FATAL  # the error is being passed up
            return
        earlier = self.message.lines + self.message.details if self.message else []
        self.message = Suspect([entry.text], entry.severity, details=earlier[-MAX_DETAILS:])
        if entry.level and entry.severity is not Severity.DISMISSED:
            self.last_logged_error = entry.text

    def _add_work(self, entry: Entry) -> None:
        self._count_last_plain()
        self._note_going_on(entry)
        self.last_line = "" if entry.is_progress else entry.text
        self._handled_oom = ""
        if entry.kind is Kind.PLAIN:
            self._last_plain = entry
        else:
            self._count(entry)

    def _note_going_on(self, entry: Entry) -> None:
        """Dismiss an error after which the program at once says that it goes on."""
        suspect = self.message or self.exception
        if not suspect or suspect.work_lines or entry.severity is not Severity.DISMISSED:
            return
        # A wrapper goes on too, after its program has died. It then speaks of a failure, and not of a smaller batch.
        is_cure = texts.WITH_LESS.search(entry.text.lower()) if suspect.oom else entry.kind is not Kind.ERROR
        if is_cure or suspect.severity is not Severity.FATAL:
            suspect.severity = Severity.DISMISSED
            self._handles_oom |= bool(suspect.oom)

    def _count_last_plain(self) -> None:
        if entry := self._last_plain:
            self._last_plain = None
            self._count(entry)

    def _count(self, work: Entry) -> None:
        for suspect in filter(None, (self.exception, self.message)):
            suspect.work_lines += work.kind is not Kind.BAR
            suspect.progress_lines += work.is_progress
        if not work.is_progress:
            return
        self._progress_since_cuda_error += 1
        if self._progress_since_cuda_error >= SURVIVED_AFTER_LINES:
            self.first_cuda_error = ""
        if not work.level or texts.PROGRESS.search(work.text.lower()):  # an allocator's dump is no progress
            self._oom_warning = ""
        if work.kind is Kind.PROGRESS:
            self.echo, self.message = "", None
        if self.exception and self.exception.progress_lines >= SURVIVED_AFTER_LINES:
            self.exception = None
        if self.message and self.message.progress_lines >= SURVIVED_AFTER_LINES:
            self.message = None

    def _drop_outlived(self) -> None:
        if self.exception and self.exception.is_outlived:
            self.exception = None
        if self.message and self.message.is_outlived:
            self.message = None

    def _is_failing_of_oom(self) -> bool:
        exception = self.exception
        return bool(exception and exception.oom and not exception.is_outlived and not exception.progress_lines)

    def _is_about_oom(self, entry: Entry, lower: str) -> bool:
        """Return whether a line only adds figures or advice to an error of GPU memory."""
        is_own = entry.is_progress or entry.severity is Severity.DISMISSED or entry.kind is Kind.ERROR
        return not is_own and self._is_failing_of_oom() and bool(texts.ABOUT_MEMORY.search(lower))

    def _gives_up(self, lower: str) -> bool:
        return bool(self._is_oom(lower) or texts.NOTHING_FITS.search(lower))

    def _is_oom(self, lower: str) -> bool:
        found = texts.GPU_OUT_OF_MEMORY.search(lower) or (self._shared and texts.OUT_OF_MEMORY_IF_SHARED.search(lower))
        return bool(found) and not texts.HOST_MEMORY.search(lower)


def read(tail: str, shared: bool) -> LastOutput:
    """Read the end of a job's output. `shared` says that others held memory on the job's GPU."""
    output = LastOutput(shared)
    for entry in parse(tail):
        output.add(entry)
    return output
