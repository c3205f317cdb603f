"""Runs each run of a Hydra multirun as a job. hydra_plugins/gpuqueue_launcher.py offers it to Hydra.

Every Hydra program imports this module when it starts, so the client is imported only when a sweep is launched.
"""

import logging
import os
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError
from functools import cache, partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus, configure_log, filter_overrides, run_job, setup_globals
from hydra.errors import CompactHydraException
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict

from gpuqueue.errors import GpuqueueError, InputError, JobFailed
from gpuqueue.integrations.calls import require_cloudpickle
from gpuqueue.model.begin import Begin
from gpuqueue.model.options import BATCH_KEYS, SETTINGS
from gpuqueue.model.units import plural

if TYPE_CHECKING:
    from gpuqueue.integrations.calls.future import JobFuture
    from gpuqueue.integrations.calls.tracker import Call
    from gpuqueue.snapshots.taking import SnapshotTaker

LAUNCHER_OPTIONS = (*SETTINGS, "folder")

log = logging.getLogger("gpuqueue")


class HydraLauncher(Launcher):
    """Queues the runs that a sweeper asks for, and waits for them."""

    def __init__(self, folder: str | None = None, **_: Any) -> None:
        """Keep `folder`. The other options may differ between runs, so they are read from each run's config."""
        self._folder = folder
        self._taker: SnapshotTaker | None = None  # one for all the rounds of a sweeper

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._context, self._task, self._config = hydra_context, task_function, config

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        """Return the outcome of each run, once all have ended. Ctrl-C cancels their jobs."""
        setup_globals()
        configure_log(self._config.hydra.hydra_logging, self._config.hydra.verbose)
        configs = [self._compose(overrides, number) for number, overrides in enumerate(job_overrides, initial_job_idx)]
        try:
            futures = self._run_as_jobs(configs)
        except GpuqueueError as error:
            raise CompactHydraException(f"Error: {error}") from None  # Hydra prints this without a traceback
        return [_job_return(future, config) for future, config in zip(futures, configs, strict=True)]

    def _compose(self, overrides: Sequence[str], number: int) -> DictConfig:
        """Return a run's config. It is composed now, so that edits made while the job waits do not change the run."""
        config = self._context.config_loader.load_sweep_config(self._config, list(overrides))
        with open_dict(config):
            config.hydra.job.num = number
        return config

    def _run_as_jobs(self, configs: Sequence[DictConfig]) -> "list[JobFuture[JobReturn]]":
        require_cloudpickle()
        from gpuqueue.client import Client
        from gpuqueue.integrations.calls.arguments import as_options
        from gpuqueue.integrations.calls.code import CallsTaker
        from gpuqueue.integrations.calls.tracker import Tracker

        self._taker = self._taker or CallsTaker()
        identity = as_options({"function": self._task})
        calls = [_call(config, identity, _has_rounds(self._config.hydra.sweeper)) for config in configs]
        client = Client()
        client.check()
        Path(self._config.hydra.sweep.dir).mkdir(parents=True, exist_ok=True)
        log.info("Launching %s on gpuqueue; see `gpuqueue ls`", plural(len(configs), "job"))
        for config in configs:
            log.info("\t#%d : %s", config.hydra.job.num, " ".join(filter_overrides(config.hydra.overrides.task)))
        tracker = Tracker(client, self._folder, self._taker)
        try:
            futures = tracker.add(partial(_run, self._context, self._task, Singleton.get_state()), calls, share=True)
            tracker.close(wait=True)
        except BaseException:
            tracker.stop()
            raise
        if tracker.fatal_error:
            raise tracker.fatal_error
        for future in futures:
            if future.job_id is None:
                future.result()  # raises why it could not be queued
        return futures


@cache
def _begin(text: str | None) -> Begin:
    """Return the time that this means at its first use, so that a sweeper's later rounds do not wait again."""
    from gpuqueue.client.submit import check_options

    begin: Begin = check_options({"begin": text, "notify": "none"}).value("begin")
    return begin.counted_from(time.time())


def _has_rounds(sweeper: DictConfig) -> bool:
    """Return whether the sweeper may launch several times, as Optuna's does. Each launch is a batch."""
    return not sweeper._target_.endswith(".BasicSweeper") or bool(sweeper.get("max_batch_size"))


def _call(config: DictConfig, identity: list[str], has_rounds: bool) -> "Call":
    from gpuqueue.client.submit import check_options, silent_unless_asked
    from gpuqueue.integrations.calls.arguments import as_options, job_name
    from gpuqueue.integrations.calls.tracker import Call

    given: Any = OmegaConf.to_container(config.hydra.launcher, resolve=True)
    options = {key: value for key, value in given.items() if key not in ("_target_", "folder")}
    # YAML reads `probe: off` as false.
    options |= {key: "off" for key in SETTINGS if options.get(key) is False and "off" in SETTINGS[key].metavar}
    if has_rounds:
        options = silent_unless_asked(options)
    try:
        checked = check_options(options | {"begin": _begin(options.get("begin"))})
    except InputError as error:
        raise InputError(f"hydra.launcher: {error}") from None
    # Interpolations stay as they are written, so that a folder named after the time or the seed is not a new kind.
    settings: Any = OmegaConf.to_container(config, resolve=False)
    del settings["hydra"]
    overrides = dict(word.lstrip("+").partition("=")[::2] for word in filter_overrides(config.hydra.overrides.task))
    name = job_name(f"{config.hydra.job.name} #{config.hydra.job.num}", overrides)
    of_batch = {key: options.get(key) for key in BATCH_KEYS}
    own = {key: value for key, value in checked.given.items() if key not in of_batch}
    return Call([config], {}, name, identity + as_options(settings), of_batch, own)


def _run(context: HydraContext, task: TaskFunction, state: Any, config: DictConfig) -> JobReturn:
    """Make one run, inside its job."""
    Singleton.set_state(state)
    setup_globals()
    with open_dict(config):
        config.hydra.job.id = os.environ["GPUQUEUE_JOB_ID"]
    HydraConfig.instance().set_config(config)

    @wraps(task)
    def without_exit(task_config: DictConfig) -> Any:
        """Call the task, and turn `sys.exit` into a result or an error, or it would end the whole sweep."""
        try:
            return task(task_config)
        except SystemExit as stop:
            if stop.code:
                raise JobFailed(f"the run called sys.exit({stop.code!r})") from stop
            return None

    outcome = run_job(without_exit, config, "hydra.sweep.dir", "hydra.sweep.subdir", context)
    _ = outcome.return_value  # Hydra has caught any exception. This raises it again, so that the job fails.
    return outcome


def _job_return(future: "JobFuture[JobReturn]", config: DictConfig) -> JobReturn:
    error: BaseException
    try:
        return future.result()
    except CancelledError:
        error = JobFailed(f"job {future.job_id} was cancelled.\nSee `gpuqueue show {future.job_id}`.")
    except Exception as raised:
        error = raised
    summary = str(error).partition("\n")[0]
    log.error("Run #%d (job %s) failed: %s: %s", config.hydra.job.num, future.job_id, type(error).__name__, summary)
    task_config = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    overrides, hydra_config = list(config.hydra.overrides.task), OmegaConf.masked_copy(config, "hydra")
    failed = JobReturn(overrides, task_config, hydra_config, task_name=config.hydra.job.name, status=JobStatus.FAILED)
    failed.return_value = error
    return failed
