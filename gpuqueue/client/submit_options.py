"""Checks the options of a submit, apart from its jobs themselves."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from gpuqueue import config
from gpuqueue.errors import InputError
from gpuqueue.model.options import parse_settings


class SubmitOptions:
    """The checked options of one submit. They are made first, so that bad input is refused before any set-up runs."""

    def __init__(self, settings: Mapping[str, Any], notify: str, sequential: bool = False) -> None:
        self.given, self.usual, self.notify = parse_settings(settings), defaults(), notify
        if sequential and self.given.get("parallel"):
            raise InputError("--parallel and --sequential contradict each other.\nGive one of the two.")
        self.for_planner = {**{key: self.usual[key] for key in self.usual.keys() & {"parallel"}}, **self.given}
        if notify and not _is_web_address(notify):
            raise InputError("--notify: that is not a web address.\nGive one that starts with https:// or http://.")


def defaults() -> dict[str, Any]:
    try:
        return parse_settings(config.table("defaults"))
    except InputError as error:
        raise InputError(f"[defaults] in the config file: {error}") from None


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False
