"""What watching an attempt has shown."""

import signal
from typing import NamedTuple

SIGNAL_OF_STATUS = {128 + signal.SIGTERM: "TERM", 128 + signal.SIGINT: "INT"}


class Findings(NamedTuple):
    outside_signal: str = ""  # TERM or INT, if a program caught one that came from outside the job
    may_have_sent_signal: bool = True  # False if it is known that no process of the job sent either
    unchecked: str = ""  # what the library could not see, in words
    remarks: tuple[str, ...] = ()  # what its user should know, even if it succeeded
    written: str = ""  # the code and config files that it or earlier jobs have changed, as Redis stores them

    def killed_by(self, exit_code: int | None) -> str:
        """Return the signal by which someone outside the queue ended the attempt, or nothing."""
        uncaught = "" if self.may_have_sent_signal else SIGNAL_OF_STATUS.get(exit_code or 0, "")
        return self.outside_signal or uncaught
