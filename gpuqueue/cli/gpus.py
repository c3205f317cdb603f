"""`gpuqueue gpus`: this machine's GPUs and processes, without Redis."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gpuqueue import config
from gpuqueue.cli.common import json_option, print_json, say
from gpuqueue.cli.render.gpu_tables import COLUMNS, gpu_table, parse_layout, process_table
from gpuqueue.devices.sensors import Reading
from gpuqueue.errors import InputError
from gpuqueue.model.units import parse_duration

DEFAULT_PROFILE = "default"
MIN_WATCH_S = 0.1
FILE_SETTINGS = ("smi_xml", "ps_file", "ps_columns")  # these describe the container, so every profile inherits them
SETTINGS = {"cols": str, "style": str, "processes": bool, "vertical": bool} | dict.fromkeys(FILE_SETTINGS, str)


@click.command()
@click.option("-c", "--cols", metavar="A,B", help=f"Columns, out of {', '.join(COLUMNS)}.")
@click.option("--style", metavar="STYLE", help="l, c or r for each column, :WIDTH to wrap, | for a rule: '|c|l:15|'.")
@click.option("--processes/--no-processes", default=None, help="List the processes too. On by default.")
@click.option("--vertical/--horizontal", default=None, help="A block of lines for each GPU, for narrow terminals.")
@click.option("--smi-xml", metavar="FILE", help="Read this output of `nvidia-smi -q -x` instead of the driver.")
@click.option("--ps-file", metavar="FILE", help="With --smi-xml: take users and commands from this output of `ps aux`.")
@click.option("--ps-columns", metavar="OLD=NEW", help="Rename the columns of --ps-file: cmd=command,username=user.")
@click.option("-p", "--profile", metavar="NAME", default=DEFAULT_PROFILE, help="Start from these saved options.")
@click.option("--save", is_flag=True, help="Save the options above in the profile.")
@click.option("--watch", metavar="[S]", is_flag=False, flag_value="2", help="Repeat every S seconds. Default 2.")
@json_option
def gpus(profile: str, save: bool, watch: str | None, as_json: bool, **flags: Any) -> None:
    """List this machine's GPUs and their processes."""
    given = {key: value for key, value in flags.items() if value is not None}
    given |= {key: str(Path(given[key]).expanduser().absolute()) for key in ("smi_xml", "ps_file") if given.get(key)}
    own = _load(profile, must_exist=not save)
    if "cols" in given:
        own.pop("style", None)  # it was for other columns
    own |= given
    settings = {key: value for key, value in _load(DEFAULT_PROFILE).items() if key in FILE_SETTINGS} | own
    layout = parse_layout(settings.get("cols", ""), settings.get("style", ""))
    every_s = None if watch is None else max(MIN_WATCH_S, parse_duration(watch))
    if (given.get("ps_file") or given.get("ps_columns")) and not settings.get("smi_xml"):
        raise InputError("--ps-file and --ps-columns describe the processes in an --smi-xml file. Give that too.")
    read = _reader(settings)
    readings = read()
    if save:
        profiles = config.read_toml(config.config_file()).get("profiles", {})
        say(f"Saved the profile {profile} in {config.save({'profiles': profiles | {profile: own}})}.")

    while True:
        if as_json:
            print_json({"gpus": [gpu.to_json() for gpu, _ in readings]})
        else:
            tables = [gpu_table(readings, layout, settings.get("vertical", False))]
            if settings.get("processes", True):
                tables.append(process_table([gpu for gpu, _ in readings]))
            if every_s:
                click.clear()
            click.echo("\n\n".join(filter(None, tables)))
        if not every_s:
            return
        readings = _next_readings(read, every_s)


def _load(name: str, must_exist: bool = False) -> dict[str, Any]:
    """Return the options that the config file holds for this profile."""
    profiles = config.table("profiles")
    if must_exist and name != DEFAULT_PROFILE and name not in profiles:
        known = f"Choose from {', '.join(profiles)}, or add" if profiles else "Add"
        raise InputError(f"there is no profile {name!r}. {known} --save to make it.")
    if not name.isprintable():
        raise InputError(f"{name!r} cannot name a profile. Use plain text.")
    profile = profiles.get(name, {})
    if not isinstance(profile, dict) or any(type(value) is not SETTINGS.get(key) for key, value in profile.items()):
        raise InputError(f"[profiles.{name}] in the config file is not valid.\nRemove it, and make it with --save.")
    return profile


def _reader(settings: dict[str, Any]) -> Callable[[], list[Reading]]:
    if not settings.get("smi_xml"):
        from gpuqueue.devices.machine import Machine

        return Machine().survey
    from gpuqueue.devices.smi import parse_renames, read_ps, read_smi

    ps_file, renames = settings.get("ps_file"), parse_renames(settings.get("ps_columns", ""))
    return lambda: read_smi(Path(settings["smi_xml"]), read_ps(Path(ps_file), renames) if ps_file else {})


def _next_readings(read: Callable[[], list[Reading]], every_s: float) -> list[Reading]:
    """Wait, then read the GPUs. A bad file is read again, because the host may have been in the midst of writing it."""
    while True:
        time.sleep(every_s)
        try:
            return read()
        except InputError as error:
            say(f"Waiting: {str(error).splitlines()[0]}")
