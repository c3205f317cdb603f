"""Writes CSV for spreadsheets: the jobs of `ls`, and the rows of `usage`."""

import codecs
import csv
import io
import json
import re
import time
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import fields
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from gpuqueue.model.jobs import Job
from gpuqueue.model.text import printable
from gpuqueue.model.usage import Report

FORMULA_STARTS = ("=", "+", "-", "@")
# The words that may stand beside the digits of a number, a date or a time.
FIGURE_WORDS = re.compile(
    r"(?<=[\d.])[et](?=[-+]?\d)|[ap]m\b|jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?"
    r"|sep(t|tember)?|oct(ober)?|nov(ember)?|dec(ember)?"
)
# The column with each time as a date, by the field that has it in Unix seconds.
DATES = {field.name: field.name.removesuffix("_at") for field in fields(Job) if field.name.endswith("_at")}


class _Date(str):
    """A cell that a spreadsheet should take for a date."""


def _would_be_converted(text: str) -> bool:
    """Return whether a spreadsheet may take this for a number, a date or a truth value, as it does `007` or `1e-4`."""
    rest = FIGURE_WORDS.sub("", text.lower())
    is_figure = any(map(str.isdigit, rest)) and not any(map(str.isalpha, rest))
    return is_figure or text.lower().rstrip() in ("true", "false")


def _cell(value: object, for_spreadsheet: bool) -> object:
    if isinstance(value, list | tuple | dict):
        return printable(json.dumps(value, ensure_ascii=False))
    if not isinstance(value, str) or isinstance(value, _Date):
        return value
    text = printable(value)
    # A spreadsheet skips leading blanks, and some take the full-width signs too.
    plain = unicodedata.normalize("NFKC", text).lstrip()
    return f"'{text}" if plain.startswith(FORMULA_STARTS) or (for_spreadsheet and _would_be_converted(plain)) else text


def _csv(heading: Iterable[str], rows: Iterable[Iterable[object]], for_spreadsheet: bool) -> bytes:
    """Return the table in UTF-8. No cell can act as a formula.

    The form for a spreadsheet starts with a byte order mark, without which Excel garbles all that is not ASCII, and
    also guards text that looks like a figure. Programs would trip over both.
    """
    out = io.StringIO()
    # Text is always quoted, or a spreadsheet that splits at semicolons could find a formula within a cell.
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
    out.write(",".join(heading) + writer.dialect.lineterminator)
    writer.writerows([_cell(value, for_spreadsheet) for value in row] for row in rows)
    return codecs.BOM_UTF8 * for_spreadsheet + out.getvalue().encode()


def _time_zone(name: str | None) -> tuple[tzinfo | None, str]:
    """Return the zone and its name. None is the local zone, and UTC stands in for one that this machine lacks."""
    if name is None:
        return None, "/".join(dict.fromkeys(time.tzname))
    try:
        return ZoneInfo(name), name
    except (KeyError, ValueError, OSError):
        return UTC, "UTC"


def jobs_csv(jobs: Sequence[Job], zone_name: str | None = None, for_spreadsheet: bool = False) -> bytes:
    """Return a line for each job: its JSON fields, then its times as dates in this zone or else the local one."""
    zone, zone_name = _time_zone(zone_name)

    def date(at: float | None) -> str | None:
        return _Date(datetime.fromtimestamp(at, zone).strftime("%Y-%m-%d %H:%M:%S")) if at else None

    rows = ([*job.to_json().values(), *(date(getattr(job, name)) for name in DATES), zone_name] for job in jobs)
    return _csv([*(field.name for field in fields(Job)), *DATES.values(), "time_zone"], rows, for_spreadsheet)


def usage_csv(report: Report, for_spreadsheet: bool = False) -> bytes:
    """Return a line for each row of the report. Each has the period, so that several reports can share a sheet."""
    period = (_Date(report.since), _Date(report.until))
    rows = ([name, *(round(hours, 6) for hours in row.values()), *period] for name, row in report.rows.items())
    return _csv([report.by, *report.total, "since_utc", "until_utc"], rows, for_spreadsheet)
