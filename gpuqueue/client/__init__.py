"""The Python interface to the queue. Only `Client` is public here; docs/python.md describes it.

The modules beside it hold plain functions that take the connection to Redis first. The commands, the page and the
integrations call them with `client.connection`. Those that `ls` does not need are imported when they are first used.
"""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from gpuqueue import config
from gpuqueue.client import actions, jobs, select, wait
from gpuqueue.client.select import Filter, Id, Ids
from gpuqueue.errors import InputError
from gpuqueue.model.jobs import Attempt, Cluster, Job
from gpuqueue.model.states import CANCEL, HOLD, RELEASE, REQUEUE, Action
from gpuqueue.store.connection import Store

if TYPE_CHECKING:
    from subprocess import CompletedProcess

    from gpuqueue.client.fetching.report import Fetched

LIST_LIMIT = 50

log = logging.getLogger("gpuqueue")


class Client:
    """Submits, reads and steers jobs. It connects when it is first used, and may be shared between threads.

    Jobs are named by id, by `Job`, by text such as "12-40", or by a list of those. Errors are `GpuqueueError`s.
    """

    def __init__(self, url: str | None = None) -> None:
        """Use the Redis at `url`, or else that of GPUQUEUE_URL or the config files, or else this user's private one."""
        self._url = url

    @cached_property
    def connection(self) -> Store:
        """Return the connection that this package's functions take. It is not part of the public API."""
        return Store(config.url_setting(self._url))

    def check(self) -> None:
        """Raise unless Redis answers and holds data that this version can read."""
        self.connection.command("PING")

    def invite(self, *, me: bool = False) -> str:
        """Return the line for `gpuqueue connect`. With `me` it holds my key, and is for my own machines only."""
        from gpuqueue.client import joining

        return joining.invitation(self.connection, with_key=me)

    def key(self, *, new: bool = False) -> str:
        """Return the fingerprint of my key. With `new`, replace the key first, and seal my stored jobs with it."""
        from gpuqueue.client import keys

        in_use = keys.renew(self.connection) if new else keys.current(self.connection)
        return in_use.key.fingerprint

    def submit(
        self,
        command: Sequence[str] = (),
        *,
        like: Id | None = None,
        same_code: bool = False,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Job:
        """Queue one command, its words kept exactly. `options` are those of `gpuqueue submit`: mem="8G", gpus=2.

        With `like`, it repeats that job with its folder, environment and options, and `command` has words to add. The
        copy runs the code as it is now or, with `same_code`, that job's.
        """
        from gpuqueue.client import copies, submit
        from gpuqueue.planner import plan_command

        if isinstance(command, str) or (not command and like is None):
            raise InputError("a command is a list of words.\nFor a line of bash, use `submit_script`.")
        words = [str(word) for word in command]
        if same_code and like is None:
            raise InputError("`same_code` is for a copy of a job.\nGive `like` too.")
        if like is None:
            return self._plan_and_submit(partial(plan_command, words), words[0], cwd, env, options)[0]
        if cwd is not None or env is not None:
            raise InputError("a copy has its original's folder and environment.\nGive `like` without `cwd` or `env`.")
        copy = copies.copy_of(self.connection, like, words, options, same_code=same_code)
        return self.job(submit.publish(self.connection, copy).ids[0])

    def submit_script(
        self,
        script: str | bytes,
        args: Sequence[str] = (),
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        lines: bool = False,
        sequential: bool = False,
        **options: Any,
    ) -> list[Job]:
        """Queue the jobs of a bash script's text, all or none."""
        from gpuqueue.planner import plan_script

        data = script.encode(errors="surrogateescape") if isinstance(script, str) else script
        make_plan = partial(plan_script, data, source="-", args=list(args), lines=lines, sequential=sequential)
        return self._plan_and_submit(make_plan, "script", cwd, env, options, sequential)

    def _plan_and_submit(
        self,
        make_plan: Callable[..., Any],
        name: str,
        cwd: str | os.PathLike[str] | None,
        env: Mapping[str, str] | None,
        options: Mapping[str, Any],
        sequential: bool = False,
    ) -> list[Job]:
        from gpuqueue.client import submit

        checked = submit.check_options(options, sequential)
        submit.check_ready(self.connection)
        env = dict(os.environ if env is None else env)
        folder = submit.working_directory() if cwd is None else os.path.abspath(cwd)
        plan = make_plan(cwd=folder, env=env, options=checked.for_planner)
        receipt = submit.publish(self.connection, submit.Submission(plan, checked, env, name, cwd=folder))
        return jobs.read(self.connection, receipt.ids)

    def job(self, job: Id) -> Job:
        """Return one job as it is now."""
        return jobs.one(self.connection, job)

    def attempts(self, job: Id) -> list[Attempt]:
        """Return a job's ended attempts, oldest first."""
        return jobs.attempts(self.connection, job)

    def cluster(
        self,
        *,
        state: str | None = None,
        user: str | None = None,
        batch: int | None = None,
        node: str | None = None,
        text: str | None = None,
        since: str | None = None,
        limit: int | None = LIST_LIMIT,
    ) -> Cluster:
        """Return what `ls` shows. `state` may name several states, with commas, and `text` is its `--search`."""
        return jobs.View(self.connection).cluster(Filter(state, user, batch, node, text, since), limit)

    def jobs(
        self,
        *,
        state: str | None = None,
        user: str | None = None,
        batch: int | None = None,
        node: str | None = None,
        text: str | None = None,
        since: str | None = None,
    ) -> list[Job]:
        """Return every job that passes the filters, in order of id."""
        found = self.cluster(state=state, user=user, batch=batch, node=node, text=text, since=since, limit=None)
        return sorted(found.jobs, key=lambda job: job.id)

    def wait(self, ids: Ids, *, timeout: float | None = None) -> list[Job]:
        """Return the jobs once all have ended, well or not.

        It raises `WaitTimeout` after `timeout` seconds, and `BatchHeld` once `fail_fast` has held all that are left.
        """
        return wait.ended_jobs(self.connection, select.resolve(self.connection, ids).spans, timeout)

    def logs(self, job: Id, *, tail: int | None = None, attempt: int | None = None, rank: int = 0) -> str:
        """Return the job's output so far, or its last `tail` lines."""
        from gpuqueue.client import logs

        pieces = logs.stream(self.connection, job, attempt=attempt, lines=tail, rank=rank)
        return b"".join(pieces).decode(errors="replace")

    def follow(self, job: Id, *, tail: int | None = None, rank: int = 0) -> Iterator[bytes]:
        """Yield the job's output as it is written, until the job ends."""
        from gpuqueue.client import logs

        return logs.stream(self.connection, job, lines=tail, rank=rank, follow=True)

    def exec(self, job: Id, command: Sequence[str], *, rank: int = 0, input: bytes = b"") -> "CompletedProcess[bytes]":
        """Run a command beside my running job, with its folder, environment and GPUs. Return its status and output."""
        from gpuqueue.client import reach

        if isinstance(command, str) or not command:
            raise InputError('a command is a list of words.\nFor a line of bash, give ["bash", "-c", LINE].')
        return reach.run_captured(self.connection, job, [str(word) for word in command], rank, input)

    def fetch(self, ids: Ids = (), *, batch: int | None = None, to: str | os.PathLike[str] | None = None) -> "Fetched":
        """Bring my jobs' outputs to their project here, or to the folder `to`. Check the result's `ok`."""
        from gpuqueue.client import fetching

        folder = None if to is None else os.fspath(to)
        return fetching.fetch(self.connection, select.required(self.connection, ids, batch), folder)

    def cancel(self, ids: Ids = (), *, batch: int | None = None, force: bool = False) -> list[int]:
        """End jobs, and return the ids that it applied to. A job stays `running` until its processes are gone."""
        return self._apply(CANCEL, ids, batch, force)

    def retry(
        self,
        ids: Ids = (),
        *,
        batch: int | None = None,
        force: bool = False,
        same_code: bool = False,
        only: bool = False,
        **options: Any,
    ) -> list[int]:
        """Queue ended jobs again, under the same ids and on the code as it is now. `options` are those of `update`.

        My jobs that needed their success or read their files run again too. With `only`, those are marked as stale.
        """
        from gpuqueue.client import retrying

        return retrying.retry(self.connection, ids, batch, force, options, same_code, _log_note, only)

    def update(
        self, ids: Ids = (), *, batch: int | None = None, force: bool = False, new_code: bool = False, **options: Any
    ) -> list[int]:
        """Change the options of waiting jobs, or the limits of running ones: time_limit="2d". "none" resets one."""
        from gpuqueue.client import update

        return update.update(self.connection, ids, batch, force, options, new_code, _log_note).ids

    def requeue(
        self, ids: Ids = (), *, batch: int | None = None, node: str | None = None, force: bool = False
    ) -> list[int]:
        """Stop running jobs gracefully, and queue them again. `node` takes the resumable jobs of a drained node."""
        selection = actions.to_requeue(self.connection, select.resolve(self.connection, ids, batch), node)
        return actions.apply(self.connection, REQUEUE, selection, force) if selection.spans else []

    def hold(self, ids: Ids = (), *, batch: int | None = None, force: bool = False) -> list[int]:
        """Keep queued jobs from starting."""
        return self._apply(HOLD, ids, batch, force)

    def release(self, ids: Ids = (), *, batch: int | None = None, force: bool = False) -> list[int]:
        """Let held jobs start."""
        return self._apply(RELEASE, ids, batch, force)

    def set_priority(self, priority: int, ids: Ids = (), *, batch: int | None = None, force: bool = False) -> list[int]:
        """Set the jobs' priority. Among one user's waiting jobs, a higher one goes first."""
        from gpuqueue.client import update

        return update.set_priority(self.connection, priority, ids, batch, force)

    def _apply(self, action: Action, ids: Ids, batch: int | None, force: bool) -> list[int]:
        return actions.apply(self.connection, action, select.required(self.connection, ids, batch), force)


def _log_note(text: str) -> None:
    log.warning("gpuqueue: %s", text)
