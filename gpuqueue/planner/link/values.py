"""Makes a launch wait for an earlier one if they share a value under different options: --name a, --load a."""

import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from gpuqueue.model.text import printable, shorten
from gpuqueue.planner import paths, roles
from gpuqueue.planner.commands import Draft, FrameKind
from gpuqueue.planner.link.rounds import Invocation
from gpuqueue.planner.plan import Gate
from gpuqueue.shell import programs
from gpuqueue.shell.flags import flag_values, is_output
from gpuqueue.shell.launchers import ALL_CONTAINERS, program_name, unwrap

NEVER_MATCHES = re.compile(rf"{paths.NOT_A_PATH.pattern}|cpu|gpu|cuda|cuda:\d+|auto", re.IGNORECASE)
SEPARATORS = re.compile(r"""[\s,:=\[\]'"]+""")
EXTENSION = re.compile(r"(?<=[^/.])\.[A-Za-z]\w{0,10}$")
MAX_DEPTH = 12  # the most folders of a path that are compared
MAX_USES = 50  # the most uses of one value that are compared

Use = frozenset[str]  # the options under which one launch has a value


class Tie(NamedTuple):
    earlier: Use
    later: Use
    members: tuple[int, ...]


class Values:
    """The values of all launches of a script. Two match if one is the other, or a part of its path."""

    def __init__(self, jobs: Mapping[int, Draft], launches: Sequence[Invocation], *, is_list: bool) -> None:
        exported = Counter(pair for launch in launches for pair in jobs[launch.jobs[0]].env.items())
        varying = {name for (name, _), count in exported.items() if count < len(launches)}
        given = {index: list(_given(jobs[index], varying)) for launch in launches for index in launch.jobs}
        inputs = {tuple(pair for pair in pairs if not _is_output(pair[0])) for pairs in given.values()}
        if len(inputs) == 1 and not is_list:  # they differ only in numbers and outputs, as most long sweeps do
            given = {}
        names = {name for pairs in given.values() for _, value in pairs for name in _names(value)}
        self.uses = {index: _uses(pairs, names) for index, pairs in given.items() if pairs}
        self.launches = launches

    def any_match(self) -> bool:
        values = [{v for index in launch.jobs for v in self.uses.get(index, ())} for launch in self.launches]
        return sum(map(len, values)) > len(set().union(*values))

    def gates(self) -> dict[int, list[Gate]]:
        """Return the gates of each launch that has any."""
        if not self.uses:
            return {}
        ties = list(self._ties())
        # Values that go both ways between two options are choices from one list, as with --source and --target.
        ways = {way for uses in {(tie.earlier, tie.later) for _, tie in ties} for way in _ways(*uses)}
        gates = defaultdict(list)
        for index, tie in ties:
            if not any((later, earlier) in ways for earlier, later in _ways(tie.earlier, tie.later)):
                options = [
                    min(use).partition(" ")[0] or "an argument" for use in (tie.later - tie.earlier, tie.earlier)
                ]
                # The value stays out of the reason, which everyone can read.
                reason = printable("{} names what was {} above".format(*(shorten(option, 40) for option in options)))
                gates[index].append(Gate(tie.members, reason, True))
        return gates

    def _ties(self) -> Iterator[tuple[int, Tie]]:
        """Yield each tie. A value passes only from the options that had it first, and never out of the background."""
        holders: dict[tuple[object, str], dict[Use, list[int]]] = defaultdict(dict)
        latest: dict[tuple[object, ...], tuple[int, Tie]] = {}  # with how many holders it has seen
        for launch in self.launches:
            frames = launch.frames
            lanes = [(), *(frames[:n] for n, frame in enumerate(frames, 1) if frame.kind is FrameKind.BACKGROUND)]
            uses = [(index, value, use) for index in launch.jobs for value, use in self.uses.get(index, {}).items()]
            for (index, value, use), lane in itertools.product(uses, lanes):
                for earlier, members in itertools.islice(holders.get((lane, value), {}).items(), MAX_USES):
                    if earlier == use:
                        break
                    if _takes(earlier, use):
                        seen, tie = latest.get(key := (lane, value, earlier, use), (0, None))
                        if not tie or seen < len(members):
                            tie = Tie(earlier, use, tuple(members[seen:]))
                            latest[key] = (len(members), tie)
                        yield index, tie
            for index, value, use in uses:
                holders[lanes[-1], value].setdefault(use, []).append(index)


def _ways(earlier: Use, later: Use) -> Iterable[tuple[str, str]]:
    return itertools.product(earlier - later, later - earlier)


@lru_cache(maxsize=4096)
def _takes(earlier: Use, later: Use) -> bool:
    """Return whether a launch with the later use may read what one with the earlier has made."""
    return not all(map(_is_output, later - earlier))


@lru_cache(maxsize=4096)
def _is_output(option: str) -> bool:
    return is_output(option.partition(" ")[0])


def _given(job: Draft, varying: set[str]) -> Iterator[tuple[str, str]]:
    """Yield (option, value). A word without a flag of its own has its position after the last flag as its option."""
    for name, setting in job.env.items():
        if setting and name in varying:
            yield name, setting
    for command in roles.work_in(job):
        program, last, position = program_name(command.words), "", 0
        if program.partition(" ")[0] in ALL_CONTAINERS:  # as in `docker rm NAME`, which makes nothing to read
            continue
        for flag, value in (*command.assigns, *flag_values(unwrap(command.words)[1:])):
            if value.endswith(program) and programs.basename(value) == program:
                last, position = "", 0
                continue
            last, position = (flag, 0) if flag else (last, position + 1)
            if not NEVER_MATCHES.fullmatch(value):
                yield (f"{last} {position}" if position else last), value


@lru_cache(maxsize=2**16)
def _names(value: str) -> frozenset[str]:
    """Return what a part of another value must be to match this one."""
    found = set()
    for word in _paths(value):
        stem = EXTENSION.sub("", word)
        found |= {word, stem, programs.basename(stem)} if stem != word else {word}
    return frozenset(name for name in found if not NEVER_MATCHES.fullmatch(name))


@lru_cache(maxsize=2**16)
def _parts(value: str) -> frozenset[str]:
    """Return each stretch of its path, with and without the extension."""
    found = set()
    for word in _paths(value):
        folders = word.split("/")[-MAX_DEPTH:]
        found |= {"/".join(folders[a:b]) for a, b in itertools.combinations(range(len(folders) + 1), 2)}
    return frozenset(found | {EXTENSION.sub("", part) for part in found} | _names(value))


def _paths(value: str) -> list[str]:
    return [
        os.path.normpath(word).lstrip("./") for word in SEPARATORS.split(value) if not NEVER_MATCHES.fullmatch(word)
    ]


def _uses(pairs: Iterable[tuple[str, str]], names: set[str]) -> dict[str, Use]:
    uses: dict[str, Use] = {}
    for option, value in pairs:
        for name in sorted(_parts(value) & names):
            uses[name] = uses.get(name, frozenset()) | {option}
    return uses
