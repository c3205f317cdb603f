"""Makes runs from short lines of records."""

from gpuqueue.files.records import ABSENT, Record, Stamp, Use
from gpuqueue.files.tracer import Tracer
from gpuqueue.files.traces import OPEN, Run, ended

ROOT = "/project"
USES = {"read": Use.READ, "look": Use.LOOK, "miss": Use.MISS, "list": Use.LIST, "mkdir": Use.MAKE_FOLDER}


def records(*steps):
    """Each step is a time, a verb and a name. A write also has a digest, and the size of what it replaces."""
    for at, verb, name, *more in steps:
        at_ns, path = round(at * 1e9), name if name.startswith("/") else f"{ROOT}/{name}"
        if verb in USES:
            yield Record(USES[verb], at_ns, Stamp(*more or [5], 1) if verb == "read" else ABSENT, path)
            continue
        digest, old_size = (*more, None, None)[:2]
        old = ABSENT if old_size is None else Stamp(old_size, 1)
        use = {"write": Use.WRITE, "append": Use.APPEND, "delete": Use.DELETE}[verb]
        yield Record(use, at_ns, old, path, is_watched=path.startswith(ROOT))
        if verb != "delete":
            size = 5 + (old_size or 0) * (verb == "append")
            yield Record(
                Use.CLOSE,
                at_ns + 10**6,
                Stamp(size, at_ns),
                f"{at_ns} {5 if verb == 'append' else 2 * (digest or 0) + 1}",
            )


def run(job, *steps, start=0, end=100, **facts):
    tracer = Tracer([ROOT])
    tracer.add(records(*steps))
    return Run(job, ended(tracer.uses(), end) if end < OPEN else tracer.uses(), start, end, **facts)
