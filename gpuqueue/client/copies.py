"""`submit --like`: the submission of a job that repeats a stored one."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpuqueue import config
from gpuqueue.client import code, keys, select
from gpuqueue.client.code import StoredCode
from gpuqueue.client.jobs import queues_of
from gpuqueue.client.submit import Inherited, Submission, SubmitOptions, check_messages
from gpuqueue.errors import GpuqueueError, InputError
from gpuqueue.memory.kinds import takes_whole_gpu
from gpuqueue.model.environment import from_stored, split_prelude
from gpuqueue.model.jobs import Queue, Spec
from gpuqueue.model.options import parse_resettable
from gpuqueue.model.stored_options import STORED, options_of
from gpuqueue.planner.copying import plan_copy
from gpuqueue.planner.plan import Step
from gpuqueue.security.envelope import Context, Envelopes, Private
from gpuqueue.snapshots import earlier
from gpuqueue.snapshots.sending import ProjectTaker
from gpuqueue.store import batches, queues, updating
from gpuqueue.store.connection import Store


def copy_of(
    store: Store,
    job: select.Id,
    words: Sequence[str],
    options: Mapping[str, Any],
    sweep: Mapping[str, Sequence[str]] | None = None,
    pool: str = "",
    same_code: bool = False,
) -> Submission:
    """Return the submission of `--like`: a stored job's command with `words` added, its environment and its options."""
    given = parse_resettable(options)
    spec, queue, context, private = _open_own_job(store, job)
    if same_code and not spec.snapshots:
        why = "its snapshot is of an earlier release" if spec.snapshot_dir else "it has no snapshot"
        raise InputError(f"a copy cannot run the same code as that job: {why}.\nLeave out --same-code.")
    kept = options_of(spec, queue.request, takes_whole_gpu(spec.command))
    defaults = {key: kept.value(key) for key in STORED if key != "name"}
    defaults["snapshot"] = bool(spec.snapshots or spec.snapshot_dir)
    for batch in batches.read(store, [queue.batch]):
        defaults |= {"notify": context.notify, "notify_on": batch.notify_on, "fail_fast": batch.fail_fast}
    checked = SubmitOptions(given, defaults)
    if given.get("notify") or not context.notify:
        check_messages(checked)
    env = {from_stored(name): from_stored(value) for name, value in context.env.items()}
    changes = {from_stored(name): value and from_stored(value) for name, value in private.env.items()}
    ulimits, prelude = split_prelude(from_stored(private.prelude))
    original = Step(from_stored(spec.command), from_stored(spec.cwd), spec.name, prelude=prelude, env=changes)
    plan = plan_copy(
        earlier.as_typed(original) if spec.snapshot_dir else original, words, env, sweep or {}, checked.value("uses")
    )
    old_code = StoredCode.of_job(spec, private)
    # From a machine that cannot see the project, a new snapshot would be an empty one.
    roots = [from_stored(root) for root, _ in spec.snapshots] if given.get("snapshot", True) or spec.sync else []
    is_unseen = bool(roots) and not any(map(os.path.isdir, roots))
    inherited = Inherited(context.umask, ulimits, context.sealed_late, old_code if same_code or is_unseen else None)
    if inherited.code and checked.value("sync") != spec.sync:
        raise InputError("a copy that runs the original's code cannot add or drop --sync.\nSubmit the command anew.")
    if spec.sync and checked.value("sync") and not inherited.code:
        extra = code.extra_paths(store, old_code)
        project = ProjectTaker().take_again(from_stored(spec.synced_root), extra, spec.unseen_program)
        inherited = replace(inherited, project=project)
    copy = Submission(plan, checked, env, given.get("name") or spec.name, pool, inherited, cwd=original.cwd)
    if is_unseen and not same_code:
        copy.notes.append("this runs the original's code: its folder cannot be seen from here")
    elif copy.codes and defaults["snapshot"] and copy.options[0].sync == spec.sync:
        changed = code.changes(store, old_code, copy.codes[0], keys.ensure(store).key)
        copy.notes += [code.new_code_note("the copy takes", changed)] if changed else []
    return copy


def _open_own_job(store: Store, job: select.Id) -> tuple[Spec, Queue, Context, Private]:
    record = select.one_job(store, job)
    if record.user != config.user_name():
        raise GpuqueueError(
            f"job {record.id} belongs to {record.user}, and only its owner can copy its environment.\n"
            f"`gpuqueue show {record.id}` gives its command and folder, to submit in your own."
        )
    queue = queues_of(store, [record])[record.queue_name]
    if queue.request.pool == queues.DAMAGED:
        raise GpuqueueError(f"the record of job {record.id} in Redis is damaged.\nSubmit its command instead.")
    envelopes = Envelopes(record.user, record.token, keys.ensure(store).key)
    spec, private = envelopes.open_job(record.id, updating.envelopes(store, [record.id])[record.id])
    return spec, queue, envelopes.open_context(batches.context(store, record.batch)[1]), private
