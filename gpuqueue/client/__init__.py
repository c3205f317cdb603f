"""The Python interface to the queue. Only `Client` is public here; docs/python.md describes it."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from gpuqueue import config
from gpuqueue.client import selection, steering, waiting
from gpuqueue.client.listing import Filter
from gpuqueue.client.selection import Id, Ids
from gpuqueue.client.views import View
from gpuqueue.errors import InputError
from gpuqueue.model.jobs import Attempt, Cluster, Job, Request
from gpuqueue.model.options import parse_settings
from gpuqueue.store import jobs
from gpuqueue.store.connection import Store

LIST_LIMIT = 50


class Client:
    """Submits, reads and steers jobs. It connects when it is first used, and may be shared between threads.

    Jobs are named by id, by `Job`, by text such as "12-40", or by a list of those. Errors are `GpuqueueError`s.
    """

    def __init__(self, url: str | None = None) -> None:
        """Use the Redis at `url`, or else that of GPUQUEUE_URL or the config files, or else this user's private one."""
        self._url = url

    @cached_property
    def _store(self) -> Store:
        return Store(config.url_setting(self._url))

    def check(self) -> None:
        """Raise unless Redis answers and holds data that this version can read."""
        self._store.command("PING")

    def invite(self, *, me: bool = False) -> str:
        """Return the line for `gpuqueue connect`. With `me` it holds my key, and is for my own machines only."""
        from gpuqueue.client.joining import invitation

        return invitation(self._store, with_key=me)

    def key(self, *, new: bool = False) -> str:
        """Return the fingerprint of my key. With `new`, replace the key first, and seal my stored jobs with it."""
        from gpuqueue.client.keys import Keys

        return (Keys(self).renew() if new else Keys(self).current()).key.fingerprint

    def submit(
        self,
        command: Sequence[str] = (),
        *,
        like: Id | None = None,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        notify: str = "",
        **options: Any,
    ) -> Job:
        """Queue one command, its words kept exactly. `options` are those of `gpuqueue submit`: mem="8G", gpus=2.

        With `like`, it repeats that job with its folder, environment and options, and `command` has words to add.
        """
        from gpuqueue.planner import plan_command

        if isinstance(command, str) or (not command and like is None):
            raise InputError("a command is a list of words.\nFor a line of bash, use `submit_script`.")
        words = [str(word) for word in command]
        if like is not None:
            from gpuqueue.client.copying import Copier

            if cwd is not None or env is not None:
                raise InputError(
                    "a copy has its original's folder and environment.\nGive `like` without `cwd` or `env`."
                )
            return self.job(Copier(self).prepare(like, words, options, notify).publish(self._store).ids[0])
        return self._submit(lambda **world: plan_command(words, **world), words[0], cwd, env, notify, options)[0]

    def submit_script(
        self,
        script: str | bytes,
        args: Sequence[str] = (),
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        notify: str = "",
        lines: bool = False,
        sequential: bool = False,
        **options: Any,
    ) -> list[Job]:
        """Queue the jobs of a bash script's text, all or none."""
        from functools import partial

        from gpuqueue.planner import plan_script

        data = script.encode(errors="surrogateescape") if isinstance(script, str) else script
        planner = partial(plan_script, data, source="-", args=list(args), lines=lines, sequential=sequential)
        return self._submit(planner, "script", cwd, env, notify, options, sequential)

    def _submit(
        self,
        planner: Callable[..., Any],
        name: str,
        cwd: str | os.PathLike[str] | None,
        env: Mapping[str, str] | None,
        notify: str,
        options: Mapping[str, Any],
        sequential: bool = False,
    ) -> list[Job]:
        from gpuqueue.client.health import Health
        from gpuqueue.client.keys import Keys
        from gpuqueue.client.submission import Submission, working_directory
        from gpuqueue.client.submit_options import SubmitOptions

        asked, env = SubmitOptions(options, notify, sequential), dict(os.environ if env is None else env)
        Keys(self).check()
        Health(self).log_if_no_lab()
        plan = planner(
            cwd=working_directory() if cwd is None else os.path.abspath(cwd), env=env, options=asked.for_planner
        )
        receipt = Submission(plan, asked, env, name).publish(self._store)
        return View(self._store).describe(jobs.read(self._store, receipt.ids))

    def job(self, job: Id) -> Job:
        """Return one job as it is now."""
        return View(self._store).describe([selection.one_job(self._store, job)], most_after=None)[0]

    def attempts(self, job: Id) -> list[Attempt]:
        """Return a job's ended attempts, oldest first."""
        return jobs.attempts(self._store, selection.one_job(self._store, job).id)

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
        return View(self._store).cluster(Filter.typed(state, user, batch, node, text, since), limit)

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
        return list(found.jobs)

    def wait(self, ids: Ids, *, timeout: float | None = None) -> list[Job]:
        """Return the jobs once all have ended, well or not. It raises `WaitTimeout` after `timeout` seconds."""
        spans = selection.resolve(self._store, ids).spans
        for _ in waiting.watch(self._store, spans, timeout):
            pass
        return View(self._store).describe(jobs.read(self._store, selection.existing(self._store, spans)))

    def logs(self, job: Id, *, tail: int | None = None, attempt: int | None = None, rank: int = 0) -> str:
        """Return the job's output so far, or its last `tail` lines."""
        return b"".join(self._log(job, tail, attempt, rank, follow=False)).decode(errors="replace")

    def follow(self, job: Id, *, tail: int | None = None, rank: int = 0) -> Iterator[bytes]:
        """Yield the job's output as it is written, until the job ends."""
        return self._log(job, tail, None, rank, follow=True)

    def _log(self, job: Id, tail: int | None, attempt: int | None, rank: int, follow: bool) -> Iterator[bytes]:
        from gpuqueue.client.logs import stream

        return stream(self._store, selection.one_job(self._store, job), attempt, tail, follow, lambda _: None, rank)

    def cancel(self, ids: Ids = (), *, batch: int | None = None, force: bool = False) -> list[int]:
        """End jobs, and return the ids that it applied to. A job stays `running` until its processes are gone."""
        return self._steer("cancel", ids, batch, force)

    def retry(self, ids: Ids = (), *, batch: int | None = None, force: bool = False, **options: Any) -> list[int]:
        """Queue ended jobs again, under the same ids. `options` are those of `update`."""
        from gpuqueue.client.updating import Updater

        return Updater(self).retry(ids, batch, force, options)

    def update(self, ids: Ids = (), *, batch: int | None = None, force: bool = False, **options: Any) -> list[int]:
        """Change the options of waiting jobs, or the limits of running ones: time_limit="2d". "none" resets one."""
        from gpuqueue.client.updating import Updater

        return Updater(self).update(ids, batch, force, options).ids

    def requeue(
        self, ids: Ids = (), *, batch: int | None = None, node: str | None = None, force: bool = False
    ) -> list[int]:
        """Stop running jobs gracefully, and queue them again. `node` takes the resumable jobs of a drained node."""
        from gpuqueue.client.requeue import requeue

        return requeue(self._store, selection.resolve(self._store, ids, batch), node, force)

    def hold(self, ids: Ids = (), *, batch: int | None = None, force: bool = False) -> list[int]:
        """Keep queued jobs from starting."""
        return self._steer("hold", ids, batch, force)

    def release(self, ids: Ids = (), *, batch: int | None = None, force: bool = False) -> list[int]:
        """Let held jobs start."""
        return self._steer("release", ids, batch, force)

    def set_priority(self, priority: int, ids: Ids = (), *, batch: int | None = None, force: bool = False) -> list[int]:
        """Set the jobs' priority. Among one user's waiting jobs, a higher one goes first."""
        checked = parse_settings({"priority": priority})["priority"]
        return self._steer("priority", ids, batch, force, lambda request: replace(request, priority=checked))

    def _steer(
        self, action: str, ids: Ids, batch: int | None, force: bool, change: Callable[[Request], Request] | None = None
    ) -> list[int]:
        selected = selection.required(self._store, ids, batch)
        return steering.steer(self._store, action, steering.chosen(self._store, action, selected), force, change)


def store_of(client: Client) -> Store:
    """Return the client's store, for tests. The command line and the dashboard use the parts in part.py."""
    return client._store
