"""Spells a stored job's options as its user would type them."""

import shlex

from gpuqueue.client.part import Part
from gpuqueue.memory.kinds import takes_whole_gpu
from gpuqueue.model.jobs import Job
from gpuqueue.model.options import SETTINGS
from gpuqueue.model.stored_options import DEFAULTS, STORED, options_of
from gpuqueue.model.units import format_duration, format_size
from gpuqueue.store import jobs, queues

SHOWN_APART = ("name", "gpus", "mem", "priority")  # these have fields of their own
DURATIONS, SIZES = ("TIME", "S"), ("SIZE",)  # an option's type is told by its placeholder in `--help`


def _typed(key: str, value: object) -> str:
    flag, form = SETTINGS[key].flags[-1], SETTINGS[key].metavar
    if value is True:
        return flag
    if isinstance(value, tuple):
        value = ",".join(map(str, value))
    elif isinstance(value, int | float) and form in DURATIONS:
        value = f"{value:g}s" if value % 60 else format_duration(value).removesuffix("00m")
    elif isinstance(value, int | float) and form in SIZES:
        value = format_size(value, "G")
    return f"{flag} {shlex.quote(str(value))}"


class JobOptions(Part):
    """Reads what `submit`, `update` and `retry` have set."""

    def typed(self, job: Job) -> str:
        """Return the job's options that differ from their defaults, such as `--time-limit 8h --resumable`."""
        for record in jobs.read(self._store, [job.id]):
            for waiting in queues.by_name(self._store, [record.queue_name]).values():
                options = options_of(record.spec, waiting.queue.request, takes_whole_gpu(record.spec.command))
                given = [key for key in STORED if getattr(options, key) != getattr(DEFAULTS, key)]
                return " ".join(_typed(key, getattr(options, key)) for key in given if key not in SHOWN_APART)
        return ""
