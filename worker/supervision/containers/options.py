"""Reads and writes the options of an engine's command line, in the syntax that Go programs share."""

import re
from dataclasses import dataclass

# The options of Docker, Podman and nerdctl that take no value: before the command, and after it.
CLIENT_SWITCHES = frozenset("-D --debug --debug-full --noout -r --remote --syslog --tls --tlsverify".split())  # noqa: SIM905
SWITCHES = frozenset(
    """
    -d --detach --disable-content-trust --env-host --help --http-proxy --init -i --interactive --latest --no-healthcheck
    --no-hostname --no-hosts --oom-kill-disable --passwd --privileged -P --publish-all -q --quiet --read-only
    --read-only-tmpfs --replace --rm --rmi --rootfs --sig-proxy --tls-verify -t --tty --unsetenv-all --use-api-socket
    """.split()  # noqa: SIM905
)
LOOKS_LIKE_OPTION = re.compile(r"--?[A-Za-z]")


@dataclass
class Option:
    name: str
    value: str | None = None
    is_joined: bool = False  # it is written NAME=VALUE, which is the only way to give a switch a value

    @property
    def words(self) -> list[str]:
        if self.value is None:
            return [self.name]
        return [f"{self.name}={self.value}"] if self.is_joined else [self.name, self.value]


class Arguments:
    """The options at the start of some words, and the `rest` that follows them."""

    def __init__(self, words: list[str], switches: frozenset[str]) -> None:
        self.options: list[Option] = []
        self.rest = list(words)
        while self.rest and LOOKS_LIKE_OPTION.match(self.rest[0]):
            self._read(self.rest.pop(0), switches)

    def _read(self, word: str, switches: frozenset[str]) -> None:
        is_short = not word.startswith("--")
        while is_short and word[:2] in switches and word[2:3].isalpha():  # as in -it
            self.options.append(Option(word[:2]))
            word = f"-{word[2:]}"
        name, equals, value = word.partition("=")
        if is_short and len(name) > 2:  # as in -p80:80
            option = Option(word[:2], word[2:])
        elif equals:
            option = Option(name, value, is_joined=True)
        elif name in switches or not self.rest or LOOKS_LIKE_OPTION.match(self.rest[0]):
            option = Option(name)
        else:
            option = Option(name, self.rest.pop(0))
        self.options.append(option)

    def named(self, *names: str) -> list[Option]:
        return [option for option in self.options if option.name in names]

    def values(self, *names: str) -> list[str]:
        return [option.value for option in self.named(*names) if option.value is not None]

    def is_on(self, *names: str) -> bool:
        """Return whether a switch is given, and not as `--rm=false`."""
        return any((option.value or "true").lower() in ("1", "t", "true") for option in self.named(*names)[-1:])

    def remove(self, options: list[Option]) -> None:
        self.options = [option for option in self.options if option not in options]

    @property
    def words(self) -> list[str]:
        return [word for option in self.options for word in option.words] + self.rest
