"""Hands a job to a supervisor, with its order and the files that it is to hold."""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

from gpuqueue.attempts.effects import Launch
from gpuqueue.attempts.limits import SupervisorLimits, supervisor_limits
from gpuqueue.attempts.live import LiveAttempt
from gpuqueue.attempts.redirections import error_files
from gpuqueue.devices.source import Source
from gpuqueue.memory.fingerprint import read_stamp
from gpuqueue.model import environment, inheritance, ranks
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.output import output_path
from gpuqueue.model.resources import CPUS
from gpuqueue.model.secrets import texts_to_hide
from gpuqueue.store.connection import Store
from gpuqueue.worker.folder import WorkerFolder, open_fifo
from gpuqueue.worker.node import network
from gpuqueue.worker.node.access import Access, Account
from gpuqueue.worker.running import records
from gpuqueue.worker.running.kept_output import FIRST_START, FOR_EVER_NS, LOGS_SINCE, LOGS_UNTIL, OutputKeeper
from gpuqueue.worker.running.link import MESSAGES, SupervisorLink, create_status
from gpuqueue.worker.running.pipelines import forgiving_sigpipe
from gpuqueue.worker.running.spare import Spare
from gpuqueue.worker.running.surroundings import Surroundings
from gpuqueue.worker.running.tunnels import Tunnels
from gpuqueue.worker.supervision.log import SEGMENT_BYTES
from gpuqueue.worker.synced.localizing import localized
from gpuqueue.worker.synced.preparing import Preparation
from gpuqueue.worker.watch.watcher import Watcher

DEADLINE = "GPUQUEUE_DEADLINE"
# How long a job may hold its GPU while its paths give no answer: at first, and once such a path has answered again.
FIRST_PATIENCE_S, LATER_PATIENCE_S = 3, 60
# As under Slurm, such a job does not wait for what it has left in the background.
END_WITH_THEIR_SHELL = ("sbatch", "srun", "salloc", "shell")


def _users_environment(launch: Launch) -> dict[str, str]:
    """Return the submitter's variables, with the changes that the job's script has made to them."""
    merged = {**launch.context.env, **launch.private.env, FIRST_START: None}
    return {name: value for name, value in merged.items() if value is not None}


def _for_containers(env: dict[str, str], users_env: dict[str, str]) -> list[str]:
    return [*inheritance.for_containers(env, users_env), *environment.UNLESS_SET]


class Launcher:
    def __init__(
        self,
        store: Store,
        folder: WorkerFolder,
        source: Source,
        access: Access,
        spare: Spare,
        watcher: Watcher,
        kill_after_s: float,
    ) -> None:
        self._folder, self._source, self._access, self._kill_after_s = folder, source, access, kill_after_s
        self._store, self._spare, self._watcher = store, spare, watcher
        self.tunnels = Tunnels(folder, str(store.url.without_key()))

    def limits(self, attempt: LiveAttempt) -> SupervisorLimits:
        return supervisor_limits(attempt, self._kill_after_s)

    def launch(self, attempt: LiveAttempt, launch: Launch, gpus: Sequence[Gpu], held: Sequence[int]) -> SupervisorLink:
        """Start the attempt's supervisor, which is to hold its ledger entries and port in `held`, and return its link.

        The record is written first, so no job runs unrecorded.
        """
        attempt_dir = self._folder.attempt_dir(attempt.key)
        log_dir = self._folder.log_dir(attempt.token, attempt.job_id, attempt.attempt)
        account = self._access.account(attempt.claim.user)
        with ExitStack() as stack:

            def opened(fd: int) -> int:
                stack.callback(os.close, fd)
                return fd

            status = opened(create_status(attempt_dir))
            if launch.service:
                self.tunnels.start(attempt.key, launch.service, account)
            local, local_launch = self._localized(attempt, launch, account)
            users_env = _users_environment(local_launch)
            env = self._environment(local, users_env, gpus, account)
            given = _for_containers(env, users_env)
            watch = self._watcher.prepare(local, local_launch, env, given, account)
            ready = [] if watch.ready_fd is None else [opened(watch.ready_fd)]
            order = self._order(local, local_launch, env | watch.env, users_env, account)
            if attempt.spec.sync:
                key = self._access.envelopes(attempt.claim.user, attempt.token).key
                preparation = Preparation(self._store, self._folder, self._watcher.cache, attempt, launch, account, key)
                ready, order["synced"] = [opened(preparation.start())], preparation.order
            order |= {"watch": watch.order, "awaits_snapshots": bool(ready)}
            log_dir.mkdir(parents=True, exist_ok=True)
            if account:
                os.chown(log_dir, account.uid, account.gid)
            fds = [status, opened(open_fifo(attempt_dir / MESSAGES)), self._folder.wake_fd]
            fds += [opened(os.open(log_dir, os.O_RDONLY)), *ready, *held]
            records.save(attempt_dir, attempt)
            with ExitStack() as undo:
                link = SupervisorLink.create(attempt_dir)
                undo.callback(link.close)
                self._spare.hand_over(order, fds)
                undo.pop_all()
        return link

    def surroundings(self, attempt: LiveAttempt, launch: Launch, gpus: Sequence[Gpu]) -> Surroundings:
        """Return the folder and the environment of a running attempt, for the commands that run beside it."""
        account = self._access.account(attempt.claim.user)
        attempt, launch = self._localized(attempt, launch, account)
        users_env = _users_environment(launch)
        env = self._environment(attempt, users_env, gpus, account)
        given = _for_containers(env, users_env)
        env |= self._watcher.prepare_beside(attempt, env, given, account)
        return Surroundings(
            attempt.job_id,
            attempt.spec.cwd,
            inheritance.with_record(env, users_env),
            launch.private.prelude,
            launch.context.umask,
            self._spare.bash,
            attempt.placements[0].port,
        )

    def _localized(self, attempt: LiveAttempt, launch: Launch, account: Account | None) -> tuple[LiveAttempt, Launch]:
        return localized(self._folder, attempt, launch, account) if attempt.spec.sync else (attempt, launch)

    def _environment(
        self, attempt: LiveAttempt, users_env: dict[str, str], gpus: Sequence[Gpu], account: Account | None
    ) -> dict[str, str]:
        env = dict(users_env)
        env |= {"PWD": attempt.spec.cwd, "GPUQUEUE_NODE_NAME": attempt.placement.node, **self._source.job_env}
        env[environment.PYTHON_VARIABLE] = environment.to_stored(sys.executable)
        if account:
            env |= {"HOME": account.home, "USER": account.name, "LOGNAME": account.name}
        if cores := attempt.claim.resources[CPUS.key]:
            env.setdefault("OMP_NUM_THREADS", str(cores))
        if attempt.limit_s:
            env[DEADLINE] = str(int(attempt.claim.since + attempt.limit_s))
        devices = self._source.visible_devices(gpus)
        longest_stop_s = self.limits(attempt).longest_stop_s
        port = attempt.placements[0].port
        env = environment.for_job(env, attempt.job_id, attempt.attempt, attempt.key, devices, port, longest_stop_s)
        if attempt.spec.uses:
            env = environment.for_service_user(env, self.tunnels.port(attempt.key))
        if not attempt.has_peers:
            return env
        if alone := ranks.STANDALONE.search(attempt.spec.command):  # `update --nodes` does not plan the job again
            raise ValueError(f"with {alone[1]}, each node would train alone; drop that flag")
        name, interface = f"{attempt.job_id}.{attempt.attempt}", network.interface_of(attempt.placement.address)
        return ranks.for_rank(env, attempt.placements, attempt.rank, name, interface)

    def _order(
        self,
        attempt: LiveAttempt,
        launch: Launch,
        env: dict[str, str],
        users_env: dict[str, str],
        account: Account | None,
    ) -> dict[str, Any]:
        spec = attempt.spec
        # Ranks that share a file system would write over each other.
        suffix = f".rank{attempt.rank}" if attempt.rank and spec.output else ""
        first_start = float(launch.private.env.get(FIRST_START) or attempt.started_at)
        code = f"{launch.private.prelude}\n{spec.command}"
        keeper = OutputKeeper(spec, code, attempt.attempt, attempt.rank, first_start)
        prelude = keeper.rewritten(launch.private.prelude, is_followed=True)
        command = keeper.rewritten(spec.command)
        if ranks.NCCL_INTERFACE in env and ranks.NCCL_INTERFACE not in users_env:
            prelude = f"{ranks.YIELD_TO_NCCL_CONF}\n{prelude}"
        if keeper.appends or attempt.has_peers:
            until_ns = FOR_EVER_NS if attempt.has_peers else time.time_ns()
            env = env | {LOGS_SINCE: str(keeper.since_ns), LOGS_UNTIL: str(until_ns)}
        return {
            "key": attempt.key,
            "command": forgiving_sigpipe(command),
            "prelude": forgiving_sigpipe(prelude),
            "cwd": spec.cwd,
            "env": inheritance.with_record(env, users_env),
            "configs": [read_stamp(stamp) for stamp in spec.configs],
            "error_files": error_files(spec.command, env, keeper.logs, keeper.appends),
            "umask": launch.context.umask,
            "output": output_path(spec.output, attempt.job_id, spec.name, attempt.attempt) + suffix,
            "shares_output": spec.shares_output,
            "append": spec.shares_output or attempt.attempt > 1,
            **asdict(self.limits(attempt)),
            "patience_s": LATER_PATIENCE_S if attempt.queue.hung_path else FIRST_PATIENCE_S,
            "awaits_background": not spec.service and spec.command.partition(" ")[0] not in END_WITH_THEIR_SHELL,
            "secrets": texts_to_hide(users_env, launch.private.prelude),
            "segment_bytes": SEGMENT_BYTES,
            "account": account and account._asdict(),
        }
