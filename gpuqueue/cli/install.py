"""`gpuqueue install`."""

from collections.abc import Sequence

import click
from click.core import ParameterSource

from gpuqueue.cli.common import given_url, json_option, print_json, say, say_notes
from gpuqueue.cli.joining import ask_for_line
from gpuqueue.client import joining
from gpuqueue.deploy.services import ACCOUNT, Installer
from gpuqueue.errors import InputError
from gpuqueue.model.text import printable

CLIENT = "client"  # the role of a machine that only submits


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("role", type=click.Choice(["server", "worker", "dashboard", CLIENT]))
@click.argument("options", nargs=-1, type=click.UNPROCESSED)
@json_option
def install(role: str, options: Sequence[str], as_json: bool) -> None:
    """Run the server, a worker or the dashboard as a systemd service, with the OPTIONS of that command.

    Root installs the system's services, and anyone else their own. It asks for the lab's line unless this machine has
    it. A client is a machine that only submits: it gets the command and the line.
    """
    installer = Installer()
    options = _checked(role, options, installer.is_system)
    installer.check_place()
    if role != CLIENT:
        installer.check_systemd()
    pasted = None if role == "server" or installer.answering_url() else joining.reach(ask_for_line())
    installer.prepare()
    if pasted:
        installer.save_url(pasted)
    if role != CLIENT:
        installer.start(role, options)
    if role == "server":
        installer.await_server()
    say_notes(installer.notes)
    if as_json:
        print_json({"files": list(map(str, installer.written))})
        return
    for path in installer.written:
        click.echo(f"Wrote {printable(str(path))}")
    say(_next_step(role, installer))


def _checked(role: str, options: Sequence[str], is_system: bool) -> list[str]:
    """Return the options as the role's command has read them, so with whole paths. It refuses those that it lacks."""
    if role == CLIENT:
        if options:
            raise InputError("a client runs no service, so it takes no options.\nLeave them out.")
        return []
    root = click.get_current_context().find_root()
    assert isinstance(root.command, click.Group)
    command = root.command.get_command(root, role)
    assert command
    parsed = command.make_context(role, list(options), root)
    if given_url(parsed.params.get("url")):
        raise InputError(
            "every user can read a unit, so it takes no --url.\nLeave it out, and paste the line when asked."
        )
    if is_system and parsed.params.get("folder"):
        raise InputError("the system's server can write only to /var/lib/gpuqueue-server.\nMount your disk there.")
    words = []
    for param in command.params:
        if param.name and parsed.get_parameter_source(param.name) is ParameterSource.COMMANDLINE:
            value = parsed.params[param.name]
            words.append(param.opts[-1] if value is True else f"{param.opts[-1]}={value}")
    return words


def _next_step(role: str, installer: Installer) -> str:
    if role == "dashboard":
        return f"The dashboard runs. Its token is in {installer.token_file}."
    if role == "server":
        invite = "sudo gpuqueue invite" if installer.is_system else "gpuqueue invite --me"
        return f"The server runs. `{invite}` prints the line that `gpuqueue install` asks for on the other machines."
    ready = "This machine is in the lab." if role == CLIENT else "The worker runs."
    return f"{ready} Members of the group {ACCOUNT} can use the queue from here." if installer.is_system else ready
