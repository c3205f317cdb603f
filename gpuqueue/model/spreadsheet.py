"""Writes CSV for spreadsheets: the jobs of `ls`, and the rows of `usage`."""

import csv
import io
import json
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import fields

from gpuqueue.model.jobs import Job
from gpuqueue.model.text import printable
from gpuqueue.model.usage import Report

FORMULA_STARTS = ("=", "+", "-", "@")


def _cell(value: object) -> object:
    if isinstance(value, list | tuple | dict):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    text = printable(value)
    # A spreadsheet skips leading blanks, and some take the full-width signs too.
    return f"'{text}" if unicodedata.normalize("NFKC", text).lstrip().startswith(FORMULA_STARTS) else text


def _csv(heading: Iterable[str], rows: Iterable[Iterable[object]]) -> bytes:
    """Return the table in UTF-8. No cell can act as a formula."""
    out = io.StringIO()
    # Text is always quoted, or a spreadsheet that splits at semicolons could find a formula within a cell.
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
    out.write(",".join(heading) + writer.dialect.lineterminator)
    writer.writerows(map(_cell, row) for row in rows)
    return out.getvalue().encode()


def jobs_csv(jobs: Sequence[Job]) -> bytes:
    """Return a heading of the JSON fields' names, and a line for each job."""
    return _csv((field.name for field in fields(Job)), (job.to_json().values() for job in jobs))


def usage_csv(report: Report) -> bytes:
    """Return a line for each row of the report. Each has the period, so that several reports can share a sheet."""
    period = (str(report.since), str(report.until))
    rows = ([name, *(round(hours, 6) for hours in row.values()), *period] for name, row in report.rows.items())
    return _csv([report.by, *report.total, "since_utc", "until_utc"], rows)
