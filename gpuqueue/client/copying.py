"""Prepares the submission of `submit --like`, which repeats a stored job."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpuqueue import config
from gpuqueue.client import keys, selection
from gpuqueue.client.part import Part
from gpuqueue.client.selection import Id
from gpuqueue.client.submission import Submission
from gpuqueue.client.submit_options import SubmitOptions
from gpuqueue.errors import GpuqueueError, InputError
from gpuqueue.memory.kinds import takes_whole_gpu
from gpuqueue.model.environment import from_stored, split_prelude
from gpuqueue.model.jobs import Queue, Spec
from gpuqueue.model.nodes import FEATURES
from gpuqueue.model.stored_options import STORED, options_of, parse_resettable
from gpuqueue.planner.copying import plan_copy
from gpuqueue.planner.plan import Step
from gpuqueue.security.envelope import Context, Envelopes, Private
from gpuqueue.store import batches, queues, updating


class Copier(Part):
    """Prepares copies of jobs. It queues nothing."""

    def prepare(
        self,
        job: Id,
        words: Sequence[str],
        options: Mapping[str, Any],
        notify: str = "",
        sweep: Mapping[str, Sequence[str]] | None = None,
        pool: str = "",
    ) -> Submission:
        """Return the submission of a job with this one's command, folder, environment and options."""
        given = parse_resettable(options)
        spec, queue, context, private = self._open(job)
        if spec.snapshot_dir and "snapshot" in given:
            raise InputError(
                "a copy keeps its original's snapshot.\nTo run the code as it is now, submit the command itself."
            )
        kept = options_of(spec, queue.request, takes_whole_gpu(spec.command))
        asked = SubmitOptions({}, notify or context.notify)
        asked.usual, asked.given = {key: getattr(kept, key) for key in STORED if key != "name"}, given
        env = {from_stored(name): from_stored(value) for name, value in context.env.items()}
        changes = {from_stored(name): value and from_stored(value) for name, value in private.env.items()}
        limits, prelude = split_prelude(from_stored(private.prelude))
        original = Step(from_stored(spec.command), from_stored(spec.cwd), spec.name, prelude=prelude, env=changes)
        plan = plan_copy(original, words, env, sweep or {})
        submission = Submission(plan, asked, env, given.get("name") or spec.name, pool)
        submission.umask, submission.limits = context.umask, limits
        submission.sealed_late = context.sealed_late
        return submission

    def _open(self, job: Id) -> tuple[Spec, Queue, Context, Private]:
        record = selection.one_job(self._store, job)
        if record.user != config.user_name():
            raise GpuqueueError(
                f"job {record.id} belongs to {record.user}, and only its owner can copy its environment.\n"
                f"`gpuqueue show {record.id}` gives its command and folder, to submit in your own."
            )
        queue = queues.by_name(self._store, [record.queue_name])[record.queue_name].queue
        if queue.request.pool == queues.DAMAGED or any(one.name not in FEATURES for one in queue.request.features):
            raise GpuqueueError(
                f"job {record.id} has options that this gpuqueue cannot read.\nUpgrade it, or submit the command."
            )
        envelopes = Envelopes(record.user, record.token, keys.ensure(self._store).key)
        text = updating.envelopes(self._store, [record.id])[record.id]
        spec, private = envelopes.open_job(record.id, text)
        return spec, queue, envelopes.open_context(batches.context(self._store, record.batch)[1]), private
