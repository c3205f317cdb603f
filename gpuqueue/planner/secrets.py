"""Keeps tokens, passwords and the submitter's environment out of the commands and names that everyone can read."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuqueue.model.secrets import MIN_CHARS, MIN_UNNAMED_CHARS, URL_WITH_PASSWORD, is_secret_name
from gpuqueue.model.text import shorten
from gpuqueue.planner.commands import Draft
from gpuqueue.planner.quoting import code_in, quote, substitute, variable

# Paths with folders, file names and numbers are settings. Addresses and search paths may hold anything.
SETTING = re.compile(r"[\w+,./ -]{0,60}")
MAX_SHOWN_CHARS = 1000


def may_show(name: str, value: str, inherited: Mapping[str, str]) -> bool:
    """Return whether an exported value is the script's own, with nothing of the submitter's environment in it."""
    if is_secret_name(name) or not SETTING.fullmatch(value) or value == inherited.get(name):
        return False
    return not any(given in value for given in inherited.values() if len(given) >= MIN_CHARS)


def hide_secrets(job: Draft, values: Mapping[str, str], exported: Mapping[str, str]) -> Draft:
    """Return the same job, with a variable wherever the value of a secret one was filled in."""
    known = {**{n: v for command in job.commands for n, v in command.assigns if is_secret_name(n)}, **values}
    known |= {f"{n}_": v for command in job.commands for n, v in command.assigns if n in values and v != values[n]}
    names = {value: name for name, value in known.items() if len(value) >= MIN_CHARS and not code_in(value)}
    if not names:
        return job
    pattern = re.compile("|".join(rf"(?<![^\W_]){re.escape(v)}(?![^\W_])" for v in sorted(names, key=len)[::-1]))
    used: dict[str, str] = {}

    def hide(match: re.Match[str]) -> str:
        used[names[match[0]]] = match[0]
        return variable(names[match[0]])

    hidden = job.edited(lambda text: substitute(text, pattern, hide))
    text = str(hidden)
    prelude = [f"{name}={quote(value)}" for name, value in used.items() if exported.get(name) != value and name in text]
    return replace(hidden, cwd=job.cwd, env=job.env, prelude=(*job.prelude, *prelude))


def secrets_in(env: Mapping[str, str]) -> dict[str, str]:
    """Return the secrets that the submitter's shell may have filled in. A short value could be there by chance."""
    long = {name: value for name, value in env.items() if len(value) >= MIN_UNNAMED_CHARS and name.isidentifier()}
    return {name: value for name, value in long.items() if is_secret_name(name) or URL_WITH_PASSWORD.match(value)}


def shown_command(words: Sequence[str], env: Mapping[str, str]) -> str:
    """Return words of bash that show a command which is run by other means: cut short, and without secrets."""
    for name, value in secrets_in(env).items():
        words = [word.replace(value, f"${name}") for word in words]
    rest = shlex.join(words)
    return rest if len(rest) <= MAX_SHOWN_CHARS else shlex.quote(shorten(" ".join(words), MAX_SHOWN_CHARS))
