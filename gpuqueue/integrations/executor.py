"""`gpuqueue.Executor`, which runs Python calls as jobs."""

import concurrent.futures
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from gpuqueue.client import Client
from gpuqueue.client.submit import check_options, check_ready, silent_unless_asked
from gpuqueue.errors import InputError
from gpuqueue.integrations.calls import call_each, require_cloudpickle
from gpuqueue.integrations.calls.future import JobFuture
from gpuqueue.planner import MAX_JOBS

if TYPE_CHECKING:
    from gpuqueue.integrations.calls.tracker import Call

P = ParamSpec("P")
T = TypeVar("T")


class Executor(concurrent.futures.Executor):
    """A `concurrent.futures.Executor` whose calls are jobs. docs/python.md describes it."""

    def __init__(
        self,
        *,
        client: Client | None = None,
        folder: str | os.PathLike[str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> None:
        """Check the options, which are those of `Client.submit`, and that Redis answers.

        Calls and results pass through a private folder inside `folder`, which is by default the current one.
        """
        require_cloudpickle()
        from gpuqueue.integrations.calls.code import CallsTaker
        from gpuqueue.integrations.calls.tracker import Tracker

        options = silent_unless_asked(options)
        # Read once, or a call that is submitted after 18:00 would wait for the next day's.
        options["begin"] = check_options(options).value("begin").counted_from(time.time())
        client = client or Client()
        check_ready(client.connection)
        place = {"cwd": cwd if cwd is None else os.path.abspath(cwd), "env": env if env is None else dict(env)}
        self._options = options | {key: value for key, value in place.items() if value is not None}
        self._tracker = Tracker(client, folder, CallsTaker())

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> JobFuture[T]:
        """Queue a call as a job. The function and its arguments are pickled now, so later changes do not reach it."""
        return self._tracker.add(fn, self._calls(fn, [[(args, kwargs)]], chunked=False), share=False)[0]

    def map(
        self, fn: Callable[..., T], *iterables: Iterable[Any], timeout: float | None = None, chunksize: int = 1
    ) -> Iterator[T]:
        """Queue all the calls as one batch, and return their results in order. Each job makes `chunksize` calls."""
        if chunksize < 1:
            raise InputError(f"chunksize is {chunksize}.\nGive the number of calls for each job, which is at least 1.")
        deadline = None if timeout is None else time.monotonic() + timeout
        rows: Iterator[tuple[Sequence[Any], dict[str, Any]]] = ((args, {}) for args in zip(*iterables, strict=False))
        chunks = list(islice(iter(lambda: list(islice(rows, chunksize)), []), MAX_JOBS + 1))
        if len(chunks) > MAX_JOBS:
            raise InputError(f"this would be more than {MAX_JOBS:,} jobs.\nRaise `chunksize`, or map fewer items.")
        futures = self._tracker.add(partial(call_each, fn), self._calls(fn, chunks, chunked=True), share=True)
        return _in_order(futures, deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. `cancel_futures` cancels those that have not started, and `wait` waits for the rest."""
        self._tracker.close(wait, cancel_futures)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and issubclass(kind, KeyboardInterrupt):
            self._tracker.stop()
        self.shutdown()

    def _calls(
        self,
        function: Callable[..., object],
        chunks: Iterable[Sequence[tuple[Sequence[Any], Mapping[str, Any]]]],
        chunked: bool,
    ) -> Iterator["Call"]:
        from gpuqueue.integrations.calls import arguments
        from gpuqueue.integrations.calls.tracker import Call

        bind, title = arguments.binder(function), arguments.function_name(function)
        identity = arguments.as_options({"function": function})
        for chunk in chunks:
            named = [bind(args, kwargs) for args, kwargs in chunk]
            words = identity + [word for one in named for word in arguments.as_options(one)]
            args, kwargs = ([args for args, _ in chunk], {}) if chunked else chunk[0]
            yield Call(args, kwargs, arguments.job_name(title, named[0]), words, self._options)


def _in_order(futures: list[JobFuture[list[T]]], deadline: float | None) -> Iterator[T]:
    futures.reverse()  # so that each result is let go once it has been yielded
    try:
        while futures:
            yield from futures[-1].result(None if deadline is None else deadline - time.monotonic())
            futures.pop()
    finally:
        for future in futures:
            future.cancel()
