"""What watching an attempt has shown."""

import signal
from typing import NamedTuple

DIED_OF_TERM = 128 + signal.SIGTERM


class Findings(NamedTuple):
    outside_signal: str = ""  # TERM or INT, if a program caught one that came from outside the job
    may_have_sent_signal: bool = True  # False if it is known that no process of the job sent either
    may_have_missed_signal: bool = True  # False if the library was in every program of the job
    unchecked: str = ""  # what the library could not see, in words
    remarks: tuple[str, ...] = ()  # what its user should know, even if it succeeded
    written: tuple[str, ...] = ()  # the code and config files that it has changed
    lacks_changes: bool = False  # there were too many to record
    ran_unseen: bool = False  # it ran a program that the library cannot see into
    is_refused: bool = False  # the library has ended one of its programs, so it fails whatever its own exit code

    def killed_by(self, exit_code: int | None) -> str:
        """Return the signal by which someone outside the queue ended the attempt, or nothing."""
        is_uncaught = exit_code == DIED_OF_TERM and not self.may_have_sent_signal
        return self.outside_signal or ("TERM" if is_uncaught else "")
