"""The options `--csv` and `--spreadsheet`, which `ls` and `usage` share."""

import os
import stat
import sys
from collections.abc import Callable

import click

from gpuqueue.cli.common import say
from gpuqueue.errors import InputError


def csv_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add both. The command gets `csv_form`: "plain", "spreadsheet" or None."""
    plain = click.option("--csv", "csv_form", flag_value="plain", help="Print CSV, for a program.")
    text = "Print CSV for Excel and the like: with a byte order mark, and names such as 1e-4 kept as text."
    return plain(click.option("--spreadsheet", "csv_form", flag_value="spreadsheet", help=text)(command))


def check_one_form(csv_form: str | None, as_json: bool) -> None:
    if csv_form and as_json:
        flag = "--csv" if csv_form == "plain" else "--spreadsheet"
        raise InputError(f"--json and {flag} are two forms of the same output.\nGive one of the two.")


def print_csv(table: bytes, csv_form: str) -> None:
    click.echo(table, nl=False)
    if csv_form == "plain" and not table.isascii() and stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
        say("Note: Excel would garble the letters in this file that are not ASCII. For Excel, give --spreadsheet.")
