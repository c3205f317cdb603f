"""`gpuqueue usage`."""

import sys
from collections.abc import Mapping

import click

from gpuqueue.cli.common import json_option, print_json, with_client
from gpuqueue.cli.csv_output import check_one_form, csv_options, print_csv
from gpuqueue.cli.render.table import Column, table_lines
from gpuqueue.client import Client
from gpuqueue.client import usage as lab_usage
from gpuqueue.model.resources import RESOURCES
from gpuqueue.model.spreadsheet import usage_csv
from gpuqueue.model.usage import Grouping, Report

HEADINGS = {
    "gpu_hours": "GPU-HOURS",
    "failed_gpu_hours": "FAILED",
    "idle_gpu_hours": "IDLE",
    "outside_gpu_hours": "OUTSIDE",
    "gib_hours": "GIB-HOURS",
    **{resource.usage_field: resource.usage_heading for resource in RESOURCES},
}
WHOLE_HOURS_FROM = 10_000  # a column with a total this large has no decimals
NOTE = "FAILED and IDLE are parts of GPU-HOURS. Each job on a shared GPU counts in full."
IN_USE_NOTE = "IN USE is the share of the GPUs' time online with a job or outside use."


@click.command()
@click.option("--month", metavar="MONTH", help="A month, such as 2026-12, this or last.")
@click.option("--since", metavar="DAY", help="The first day, such as 2026-12-01 or 7d. Default: 30 days in all.")
@click.option("--until", metavar="DAY", help="The last day, which counts too. Default: today.")
@click.option(
    "--by",
    type=click.Choice([by.value for by in Grouping], case_sensitive=False),
    default=Grouping.USER.value,
    help="A row for each user (the default), node or model of GPU.",
)
@csv_options
@json_option
@with_client
def usage(client: Client, by: str, csv_form: str | None, as_json: bool, **period: str | None) -> None:
    """Show the hours of GPUs, memory and cores that were used, and those that were wasted. Days are in UTC."""
    check_one_form(csv_form, as_json)
    report = lab_usage.report(client.connection, Grouping(by), **period)
    if as_json:
        print_json(report.to_json())
    elif csv_form:
        print_csv(usage_csv(report, for_spreadsheet=csv_form == "spreadsheet"), csv_form)
    else:
        click.echo("\n".join(_lines(report)))


def _lines(report: Report) -> list[str]:
    period, total = f"from {report.since} to {report.until} (UTC)", report.total
    if not report.by_name:
        return [f"No GPU time {period}."]
    has_share = "online_gpu_hours" in total
    decimals = {field: 2 if total[field] < WHOLE_HOURS_FROM else 0 for field in HEADINGS}
    columns = [Column(report.by.upper()), *(Column(heading, align="r") for heading in HEADINGS.values())]
    rows = []
    for name, hours in (*report.rows.items(), ("Total", total)):
        rows.append([name, *(f"{hours[field]:,.{decimals[field]}f}" for field in HEADINGS)])
        if has_share:
            rows[-1].append(_share_in_use(hours))
    if has_share:
        columns.append(Column("IN USE", align="r"))
    table = table_lines(columns, rows, sys.maxsize)  # in a narrow terminal, a figure that was cut would mislead
    return [f"Use {period}", "", *table, "", NOTE, *([IN_USE_NOTE] if has_share else [])]


def _share_in_use(hours: Mapping[str, float]) -> str:
    return f"{hours['in_use_gpu_hours'] / hours['online_gpu_hours']:.0%}" if hours["online_gpu_hours"] else "-"
