"""A conflict, and the words for each kind."""

from dataclasses import dataclass
from enum import StrEnum

from gpuqueue.files import paths


class What(StrEnum):
    """What a job did, around the path and the other job's id."""

    TOO_EARLY = "it used {path} before job {other} had written it"
    TOO_LATE = "it used {path} after job {other}, which comes later, had changed it"
    MIXED = "job {other} wrote {path} while it was using that file"
    OVERWRITTEN = "job {other}, which comes earlier, wrote {path} after it"
    OVERWRITTEN_BY_UNDONE = "an undone attempt of job {other} wrote {path} after it"
    NOT_WRITTEN_AGAIN = "an undone attempt of its own has left {path}, which it did not write again"
    SAME_NAME = "it chose the same name as job {other} for {path}"
    LEFT_OVER = "it used {path} as an undone attempt of job {other} had left it"
    UNDONE = "it used {path}, which was then set aside with job {other}'s files"


@dataclass(frozen=True, order=True)
class Conflict:
    job: int  # the one that has to run again
    other: int
    path: str
    what: What
    needs_order: bool = True  # False if it says nothing of the program's other runs, as with a half-made download

    def describe(self, cwd: str) -> str:
        return self.what.format(path=paths.shown(self.path, cwd), other=self.other)
