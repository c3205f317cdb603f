"""Starting one job: reserve in the ledger, claim in Redis, record on disk, hand to a supervisor."""

import logging
import os
import time
from contextlib import ExitStack
from dataclasses import replace

from gpuqueue import environment
from gpuqueue.devices.ledger import Entry
from gpuqueue.envelope import Context, Private
from gpuqueue.errors import GpuqueueError
from gpuqueue.fingerprint import has_changed
from gpuqueue.hardware import Claim, Gpu
from gpuqueue.model import Placement, Spec
from gpuqueue.redirections import error_files
from gpuqueue.scheduling import fit
from gpuqueue.scheduling.board import Place, claim_for
from gpuqueue.scheduling.meter import Meter, is_shared, others_util
from gpuqueue.scheduling.outcomes import Ending
from gpuqueue.seal import SealError
from gpuqueue.store import runs
from gpuqueue.worker.access import Access
from gpuqueue.worker.launcher import Launcher, output_path, reserve_port
from gpuqueue.worker.run import Handle, Run
from gpuqueue.worker.state import open_fifo
from gpuqueue.worker.station import Station

log = logging.getLogger("gpuqueue.worker")


class Starter:
    def __init__(self, station: Station, access: Access) -> None:
        self.station, self.access = station, access
        self.launcher = Launcher()

    def start(self, place: Place) -> str | None:
        """None once the job is ours, or a word for why it is not."""
        key = os.urandom(12).hex()
        try:
            pid = self.launcher.ready()
            held = self._reserve(place, key, pid)
        except (GpuqueueError, OSError) as error:
            return self._step_aside(error)
        if held is None:
            return "taken"
        entries = [entry for _, entry in held.values()]
        with ExitStack() as undo:
            for entry in entries:
                undo.callback(entry.release)
            claims = [claim for claim, _ in held.values()] or [Claim(key, "", 0, pid, time.time())]
            refused = self._claim_and_launch(place, min(claims, key=lambda claim: claim.reserved_mib), entries)
            if not refused:
                undo.pop_all()
            return refused

    def _reserve(self, place: Place, key: str, pid: int) -> dict[str, tuple[Claim, Entry]] | None:
        now = time.time()

        def claim_on(gpu: Gpu) -> Claim | None:
            if fit.gpu_mismatch(place.need, gpu) or fit.gpu_full(place.need, place.node, gpu, now):
                return None
            return replace(claim_for(place.need, gpu, key, now), pid=pid)

        return self.station.inventory.reserve([gpu.uuid for gpu in place.gpus], self.station.running_keys(), claim_on)

    def _claim_and_launch(self, place: Place, claim: Claim, entries: list[Entry]) -> str | None:
        station, need, gpus = self.station, place.need, place.gpus
        placement = Placement(
            station.name, station.state.id, station.host, tuple(g.index for g in gpus), tuple(g.uuid for g in gpus)
        )
        memory = runs.Memory(need.mib, need.source)
        claimed = runs.claim(station.store, need.waiting, claim.key, placement, memory, station.redis_run)
        if isinstance(claimed, str):
            return claimed
        record = claimed.record
        run = Run(
            key=claim.key,
            job_id=record.id,
            token=record.token,
            attempt=record.attempt,
            started_at=record.started_at or 0,
            queue=need.waiting.queue,
            spec=Spec("", ""),
            tally=record.tally,
            placement=placement,
            claim=claim,
            given_mib=claim.reserved_mib,
            mem_mib=need.mib,
            source=need.source,
            card_mib=min((gpu.total_mib or 0 for gpu in gpus), default=0),
            expected_ram_mib=need.waiting.estimate.ram_mib,
            shared=any(is_shared(gpu, claim.key) for gpu in gpus),
            had_whole_gpu=all(fit.is_idle(gpu) and claim.reserved_mib >= gpu.room_mib for gpu in gpus),
            meter=Meter(util_before=max(map(others_util, gpus), default=0)),
        )
        handle = Handle(run, station.state.runs / run.key)
        handle.entries = entries
        handle.update_claim(replace(claim, job=record.id))
        try:
            envelopes = self.access.envelopes(record.user, record.token)
            run.spec, private = envelopes.open_job(record.id, claimed.envelope)
            context = self.access.context(station.store, record.batch, envelopes)
            run.limit_s = run.spec.time_limit_s or claimed.default_limit_s
            run.teaches = not any(map(has_changed, run.spec.configs))
            run.trial = run.teaches and claim.measuring and run.spec.probe == "trial" and not run.tally.trials
            self._launch(handle, record.user, context, private, gpus)
        except (SealError, ValueError, LookupError, TypeError) as error:
            handle.ending = Ending("launch", detail=" ".join(str(error).split()))
            handle.release()
        except OSError as error:
            handle.delete()
            runs.unclaim(station.store, record.id, run.key)
            return self._step_aside(error)
        station.handles[run.key] = handle
        where = f"GPU {','.join(map(str, placement.devices))}" if gpus else "the CPU"
        log.info("job %d starts on %s: %s", run.job_id, where, run.spec.name)
        return None

    def _launch(self, handle: Handle, user: str, context: Context, private: Private, gpus: tuple[Gpu, ...]) -> None:
        run, state, source = handle.run, self.station.state, self.station.inventory.source
        account = self.access.account(user)
        env = {name: value for name, value in {**context.env, **private.env}.items() if value is not None}
        env |= {"PWD": run.spec.cwd, **source.job_env}
        if account:
            env |= {"HOME": account.pw_dir, "USER": user, "LOGNAME": user}
        log_dir = state.log_dir(run.token, run.job_id, run.attempt)
        with ExitStack() as stack:
            port, port_token = reserve_port()
            stack.enter_context(port_token)
            env = environment.for_job(env, run.job_id, run.attempt, run.key, source.visible_devices(gpus), port)
            order = {
                "command": run.spec.command,
                "prelude": private.prelude,
                "cwd": run.spec.cwd,
                "env": env,
                "error_files": error_files(run.spec.command, env),
                "umask": context.umask,
                "output": output_path(run.spec, run.job_id, run.attempt),
                "append": run.spec.shares_output or run.attempt > 1,
                "limit_s": run.limit_s,
                "kill_after_s": self.station.timings.kill_after,
                "account": account
                and {"uid": account.pw_uid, "gid": account.pw_gid, "groups": os.getgrouplist(user, account.pw_gid)},
            }
            handle.folder.mkdir()
            log_dir.mkdir(parents=True, exist_ok=True)
            if account:
                os.chown(log_dir, account.pw_uid, account.pw_gid)

            def opened(fd: int) -> int:
                stack.callback(os.close, fd)
                return fd

            fds = [opened(handle.open_status()), opened(open_fifo(handle.folder / "stop")), state.wake_fd]
            fds += [opened(os.open(log_dir, os.O_RDONLY)), port_token.fileno(), *(e.fd for e in handle.entries)]
            handle.save()
            self.launcher.hand_over(order, fds)

    def _step_aside(self, error: Exception) -> str:
        why = f"cannot launch jobs: {str(error).splitlines()[0]}"
        log.warning("this node %s", why)
        self.station.standing.node_failed(why)
        return "closed"
