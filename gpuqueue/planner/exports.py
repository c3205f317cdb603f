"""Holds the changes that a script makes to its jobs' environment, in memory that grows only with the script's length.

A script that exports a new variable before each launch gives each job all the variables before it. So a large set of
changes is kept as its difference from the set before it.
"""

from collections.abc import Collection, ItemsView, Iterator, Mapping, Sequence, ValuesView
from itertools import islice
from typing import ClassVar

Env = Mapping[str, str | None]  # None unsets a variable

MAX_PLAIN = 100  # up to so many changes are a plain dict
MAX_DISTINGUISHING = 30  # of more than that, names and links look at so many


class Layer(Mapping[str, str | None]):
    """The changes of another mapping, with some set anew and some dropped."""

    __slots__ = ("below", "changed", "depth", "dropped")
    # Jobs are mostly read in order, so the next one's changes are a few steps from those that were read last.
    _last: ClassVar[tuple["Layer | None", dict[str, str | None]]] = (None, {})

    def __init__(self, below: Env, changed: Env, dropped: Collection[str] = ()) -> None:
        self.below, self.changed, self.dropped = below, changed, dropped
        self.depth: int = below.depth + 1 if isinstance(below, Layer) else 1

    def flat(self) -> dict[str, str | None]:
        """Return all the changes, with the latest last. The caller must not change the result."""
        last, known = Layer._last
        if last is self:
            return known
        layers: list[Layer] = []
        base: Env = self
        while isinstance(base, Layer) and base is not last:
            layers.append(base)
            base = base.below
        flat = dict(known if base is last else base)
        for layer in reversed(layers):
            for name in (*layer.dropped, *layer.changed):
                flat.pop(name, None)
            flat.update(layer.changed)
        Layer._last = (self, flat)
        return flat

    def __getitem__(self, name: str) -> str | None:
        return self.flat()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.flat())

    def __len__(self) -> int:
        return len(self.flat())

    def items(self) -> ItemsView[str, str | None]:
        return self.flat().items()

    def values(self) -> ValuesView[str | None]:
        return self.flat().values()


def following(previous: Env, now: dict[str, str | None]) -> Env:
    """Return `now` in a form that shares what it has in common with the changes before it."""
    if len(now) <= MAX_PLAIN:
        return now
    before = previous.flat() if isinstance(previous, Layer) else previous
    changed = {name: value for name, value in now.items() if name not in before or before[name] != value}
    dropped = tuple(before.keys() - now.keys())
    if not changed and not dropped:
        return previous
    if isinstance(previous, Layer) and previous.depth > 2 * len(now):  # a fresh start keeps every look-up short
        previous = before
    return Layer(previous, changed, dropped)


def distinguishing(envs: Sequence[Env]) -> list[Env]:
    """Return the environments with each large one cut down to its latest changes that the others do not all share."""
    large = {id(env): env for env in envs if isinstance(env, Layer)}
    if not large:
        return list(envs)
    shared = set(next(iter(large.values())).items())
    for env in large.values():
        shared = {pair for pair in shared if pair in env.items()}
    for small in envs:
        if not isinstance(small, Layer):
            shared.difference_update(small.items())  # it stays in the small ones, so it must not seem to differ

    def latest(env: Layer) -> Env:
        own = (pair for pair in reversed(env.flat().items()) if pair not in shared)
        return dict(reversed(list(islice(own, MAX_DISTINGUISHING))))

    cut = {key: latest(env) for key, env in large.items()}
    return [cut.get(id(env), env) for env in envs]
