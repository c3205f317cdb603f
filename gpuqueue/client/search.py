"""Decides whether a job holds all the words of a `--search`."""

import re
import unicodedata

from gpuqueue.errors import InputError

MOST_CHARS = 1000


def _folded(text: str) -> str:
    """Return the text in a form in which neither letter case nor the way of typing an accent matters."""
    return unicodedata.normalize("NFKC", text).casefold()


class Search:
    """Words that must all be there. `#12` picks job 12, and a number that stands alone also finds that job."""

    def __init__(self, text: str) -> None:
        if len(text) > MOST_CHARS:
            raise InputError(f"the search is too long.\nKeep it to {MOST_CHARS:,} characters.")
        words = _folded(text).split()
        self.ids = {int(word[1:]) for word in words if re.fullmatch(r"#[0-9]{1,14}", word)}
        self._words = [word for word in words if not re.fullmatch(r"#[0-9]{1,14}", word)]

    def finds(self, job_id: int, text: str) -> bool:
        """Return whether the job with this id and text is one that was asked for."""
        if self.ids and job_id not in self.ids:
            return False
        text = _folded(text)
        return all(word in text for word in self._words) or self._words == [str(job_id)]
