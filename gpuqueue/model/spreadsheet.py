"""Jobs as CSV, for `ls --csv`."""

import csv
import io
import json
import unicodedata
from collections.abc import Sequence
from dataclasses import fields

from gpuqueue.model.jobs import Job
from gpuqueue.model.text import printable

FORMULA_STARTS = ("=", "+", "-", "@")


def _cell(value: object) -> object:
    if isinstance(value, list | tuple | dict):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    text = printable(value)
    # A spreadsheet skips leading blanks, and some take the full-width signs too.
    return f"'{text}" if unicodedata.normalize("NFKC", text).lstrip().startswith(FORMULA_STARTS) else text


def jobs_csv(jobs: Sequence[Job]) -> bytes:
    """Return a heading of the JSON fields' names and a line for each job, in UTF-8. No cell can act as a formula."""
    out = io.StringIO()
    # Text is always quoted, or a spreadsheet that splits at semicolons could find a formula within a cell.
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
    out.write(",".join(field.name for field in fields(Job)) + writer.dialect.lineterminator)
    writer.writerows(map(_cell, job.to_json().values()) for job in jobs)
    return out.getvalue().encode()
