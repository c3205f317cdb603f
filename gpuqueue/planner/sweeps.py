"""`--sweep KEY=a,b`: one job for each combination of the keys that a command holds."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from gpuqueue.errors import InputError
from gpuqueue.planner.commands import Draft
from gpuqueue.planner.messages import MAX_JOBS, too_many_jobs
from gpuqueue.planner.quoting import Template, code_in, pieces_of, quote, substitute, variable

KEY = r"[A-Za-z_][\w.-]*"
FIELD = re.compile(rf"(?<!\$)\{{({KEY})\}}")


def parse_sweeps(texts: Sequence[str]) -> dict[str, list[str]]:
    sweep: dict[str, list[str]] = {}
    for text in texts:
        key, _, rest = text.partition("=")
        values = [value.strip() for value in _split(rest)]
        if not re.fullmatch(KEY, key) or not all(values):
            raise InputError(f"--sweep: {text!r} is not a key with values. Write it as lr=0.1,0.01.")
        if key == "id":
            raise InputError("--sweep: {id} is the job's id. Give the key another name.")
        if key in sweep:
            raise InputError(f"--sweep: {key} is given twice. List all its values at once, as {key}=a,b.")
        sweep[key] = values
    if math.prod(map(len, sweep.values())) > MAX_JOBS:
        raise InputError(f"--sweep: this makes more than {MAX_JOBS:,} jobs. Submit it in parts.")
    return sweep


def _split(text: str) -> Iterator[str]:
    """Split the text at commas outside brackets, so that `[1,2],[3,4]` is two values."""
    depth = start = 0
    for position, char in enumerate(text):
        depth = max(0, depth + (char in "[({") - (char in "])}"))
        if char == "," and not depth:
            yield text[start:position]
            start = position + 1
    yield text[start:]


class Sweep:
    def __init__(self, values: Mapping[str, Sequence[str]]) -> None:
        self.values = values
        self.used: set[str] = set()

    def keys_in(self, texts: Iterable[str]) -> list[str]:
        found = {key for text in texts for key in FIELD.findall(text)} if self.values else ()
        return [key for key in self.values if key in found]

    def expand(self, job: Draft, count: bool = True) -> list[Draft]:
        """Return a job for each combination of its keys. `count` is off for set-up, which makes no key used."""
        if not self.values:
            return [job]
        texts = [text for command in job.commands for text in command.texts()]
        keys = self.keys_in([*texts, job.cwd, *filter(None, job.env.values())])
        self.used.update(keys if count else ())
        if math.prod(len(self.values[key]) for key in keys) > MAX_JOBS:
            raise too_many_jobs(job.place)
        rows = itertools.product(*(self.values[key] for key in keys))
        return [_filled(job, dict(zip(keys, row, strict=True))) for row in rows]

    def check_used(self) -> None:
        for key in self.values:
            if key not in self.used:
                raise InputError(f"--sweep: no command holds {{{key}}}. Write {{{key}}} where its value belongs.")


def _filled(job: Draft, values: dict[str, str]) -> Draft:
    def fill(word: str, values: Mapping[str, str] = values | {"id": variable("GPUQUEUE_JOB_ID")}) -> str:
        def in_code(match: re.Match[str]) -> str:  # the key stands in single quotes there
            return f"'{quote(values[match[1]])}'" if match[1] in values else match[0]

        if code_in(word):
            pieces = pieces_of(word)
            word = Template(*(p if isinstance(p, str) else p._replace(text=FIELD.sub(in_code, p.text)) for p in pieces))
        return substitute(word, FIELD, lambda match: values.get(match[1], match[0]))

    filled = job.edited(fill)
    if "name" in job.options:
        filled.options = {**job.options, "name": fill(job.options["name"], values)}
    return filled
