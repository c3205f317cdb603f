"""The queue, from Python. Only `Client` is public here; docs/python.md describes it."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from gpuqueue import config
from gpuqueue.client import selection, steering, waiting
from gpuqueue.client.selection import Id, Ids
from gpuqueue.client.views import Filter, View
from gpuqueue.errors import InputError
from gpuqueue.model import Attempt, Cluster, Job, Request
from gpuqueue.options import parse_settings
from gpuqueue.store import jobs
from gpuqueue.store.connection import Store

LIST_LIMIT = 50


class Client:
    """Connects when it is first used, and may be shared between threads.

    Jobs are named by id, by `Job`, by text such as "12-40", or by a list of those. Errors are `GpuqueueError`s.
    """

    def __init__(self, url: str | None = None) -> None:
        """With no URL: GPUQUEUE_URL, the config files, or else this user's private Redis."""
        self._url = url

    @cached_property
    def _store(self) -> Store:
        return Store(config.redis_url(self._url))

    def check(self) -> None:
        """Raise unless Redis answers and holds data that this version can read."""
        self._store.command("PING")

    def submit(
        self,
        command: Sequence[str],
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        notify: str = "",
        **options: Any,
    ) -> Job:
        """Queue one command, its words kept exactly. `options` are those of `gpuqueue submit`: mem="8G", gpus=2."""
        from gpuqueue.scripts import plan_command

        if isinstance(command, str) or not command:
            raise InputError("a command is a list of words.\nFor a line of bash, use `submit_script`.")
        words = [str(word) for word in command]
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

        from gpuqueue.scripts import plan_script

        data = script.encode(errors="surrogateescape") if isinstance(script, str) else script
        planner = partial(plan_script, data, source="-", args=list(args), lines=lines, sequential=sequential)
        return self._submit(planner, "script", cwd, env, notify, options)

    def _submit(
        self,
        planner: Callable[..., Any],
        name: str,
        cwd: str | os.PathLike[str] | None,
        env: Mapping[str, str] | None,
        notify: str,
        options: Mapping[str, Any],
    ) -> list[Job]:
        from gpuqueue.client.submission import Submission, working_directory
        from gpuqueue.client.terms import Terms

        terms, env = Terms(options, notify), dict(os.environ if env is None else env)
        self.check()
        plan = planner(cwd=working_directory() if cwd is None else os.path.abspath(cwd), env=env)
        receipt = Submission(plan, terms, env, name).publish(self._store)
        return View(self._store).describe(jobs.read(self._store, receipt.ids))

    def job(self, job: Id) -> Job:
        """One job, as it is now."""
        return View(self._store).describe([selection.one_job(self._store, job)], most_after=None)[0]

    def attempts(self, job: Id) -> list[Attempt]:
        """A job's ended runs, oldest first."""
        return jobs.attempts(self._store, selection.one_job(self._store, job).id)

    def cluster(
        self,
        *,
        state: str | None = None,
        user: str | None = None,
        batch: int | None = None,
        node: str | None = None,
        text: str | None = None,
        limit: int | None = LIST_LIMIT,
    ) -> Cluster:
        """What `ls` shows. `state` may name several, with commas; `text` is looked for in commands and names."""
        return View(self._store).cluster(Filter(state.split(",") if state else (), user, batch, node, text), limit)

    def jobs(
        self, *, state: str | None = None, user: str | None = None, batch: int | None = None, node: str | None = None
    ) -> list[Job]:
        """Every job that passes the filters, by id."""
        return list(self.cluster(state=state, user=user, batch=batch, node=node, limit=None).jobs)

    def wait(self, ids: Ids, *, timeout: float | None = None) -> list[Job]:
        """The jobs, once all have ended, well or not. Raises `WaitTimeout` after `timeout` seconds."""
        spans = selection.resolve(self._store, ids).spans
        for _ in waiting.watch(self._store, spans, timeout):
            pass
        return View(self._store).describe(jobs.read(self._store, selection.existing(self._store, spans)))

    def logs(self, job: Id, *, tail: int | None = None, attempt: int | None = None) -> str:
        """The output so far, or its last `tail` lines."""
        return b"".join(self._log(job, tail, attempt, follow=False)).decode(errors="replace")

    def follow(self, job: Id, *, tail: int | None = None) -> Iterator[bytes]:
        """The output as it is written, until the job ends."""
        return self._log(job, tail, None, follow=True)

    def _log(self, job: Id, tail: int | None, attempt: int | None, follow: bool) -> Iterator[bytes]:
        from gpuqueue.client.logs import stream

        return stream(self._store, selection.one_job(self._store, job), attempt, tail, follow, lambda _: None)

    def cancel(self, ids: Ids = (), *, batch: int | None = None, force: bool = False) -> list[int]:
        """End jobs; a running one stays `running` until its processes are gone. Returns the ids that it applied to."""
        return self._steer("cancel", ids, batch, force)

    def retry(
        self, ids: Ids = (), *, batch: int | None = None, mem: str | None = None, force: bool = False
    ) -> list[int]:
        """Queue ended jobs again, under the same ids."""
        mem_mib = parse_settings({"mem": mem}).get("mem")

        def afresh(request: Request) -> Request:
            if mem_mib and request.gpus:
                request = replace(request, mem_mib=mem_mib, raised=False, alone=False, larger_than_mib=0)
            return replace(request, avoid=())

        return self._steer("retry", ids, batch, force, afresh)

    def hold(self, ids: Ids = (), *, batch: int | None = None, force: bool = False) -> list[int]:
        """Keep queued jobs from starting."""
        return self._steer("hold", ids, batch, force)

    def release(self, ids: Ids = (), *, batch: int | None = None, force: bool = False) -> list[int]:
        """Let held jobs start."""
        return self._steer("release", ids, batch, force)

    def set_priority(self, priority: int, ids: Ids = (), *, batch: int | None = None, force: bool = False) -> list[int]:
        """Higher goes first among one user's waiting jobs."""
        checked = parse_settings({"priority": priority})["priority"]
        return self._steer("priority", ids, batch, force, lambda request: replace(request, priority=checked))

    def _steer(
        self, action: str, ids: Ids, batch: int | None, force: bool, change: Callable[[Request], Request] | None = None
    ) -> list[int]:
        selected = selection.resolve(self._store, ids, batch)
        if not selected.spans:
            raise InputError("no job is named.\nGive ids, such as 7 or 12-40, or --batch B.")
        return steering.steer(self._store, action, steering.chosen(self._store, action, selected), force, change)


def store_of(client: Client) -> Store:
    """For the command line and the dashboard, which also use the modules beside this one."""
    return client._store
