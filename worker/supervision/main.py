"""The supervisor's loop. It waits only in `select`, so no path that hangs can keep it from stopping its job."""

from __future__ import annotations

import fcntl
import json
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from functools import partial

from . import detached, edits, launch, left_files, processes, synced_folder, user_files
from .background import BackgroundWork
from .helpers import EndlessLoops
from .kernel_kills import KernelKills
from .log import LogWriter
from .status import TAIL_BYTES, TOUCH_S, Status
from .stopping import LIMITS, NEVER, StopSequence
from .user_files import Errand, OutputCopy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_FDS = 80
SLOW_S = 2  # a path that takes longer is named to the user, and is not waited for after a stop
PATIENCE_S = 60  # a path that takes longer is given up
SHUTDOWN_S = 5  # a machine that shuts down sends TERM to all its processes within this time
NOTED_SIGNALS = (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


class Supervisor:
    def __init__(self, order: dict[str, Any], fds: list[int]) -> None:
        self.order = order
        self.segment_bytes = order["segment_bytes"]  # read now, so that an order that lacks it launches nothing
        # Most of the others are only held: the job's ledger entries and its port.
        status, self.messages, self.wake, self.log_folder, *others = fds
        self.snapshots_ready = others[0] if order["awaits_snapshots"] else None
        self.status = Status(status)
        self.status.fields |= {name: self.order[name] for name in LIMITS}
        self.remarks: list[str] = []  # the supervisor's own lines for the log
        self.stopping = StopSequence(self.status, self.remarks.append)
        self.containers = detached.DetachedContainers(self.status, order["watch"] and order["watch"]["folder"])
        self.reading, self.writing = os.pipe()
        os.set_blocking(self.reading, False)
        self.ringing, self.bell = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        loops = EndlessLoops(order["cwd"], self.bell)
        self.background = BackgroundWork(self.status, order["awaits_background"], loops, self.remarks.append)
        path = order["output"] and os.path.join(order["cwd"], order["output"])
        self.copy = OutputCopy(path, self.bell) if path else None
        self.child = 0  # the process that does the work, while this one stands by
        self.doubted_until = 0.0
        self.kernel_kills = KernelKills()
        signal.signal(signal.SIGTERM, self.note_shutdown)

    @property
    def stopped(self) -> bool:
        return "stopped" in self.status.fields

    @property
    def exited(self) -> bool:
        return "exit_code" in self.status.fields

    def note_shutdown(self, *_: object) -> None:
        """Record a TERM. Its sender may have sent one to the job too, and then the job's exit code proves nothing.

        A process with no handler would end at once. One with a handler may take any time to save and exit. It may also
        have dropped that handler by now, so the worker is told of the TERM, and asks the library's records.
        """
        if self.child:
            processes.send([self.child], signal.SIGTERM)
        others = (processes.JobProcess(pid) for pid in processes.descendants() if pid != self.child)
        may_save = any(process.outlives(signal.SIGTERM) for process in others)
        self.doubted_until = max(self.doubted_until, NEVER if may_save else time.monotonic() + SHUTDOWN_S)

    def run(self) -> None:
        self.status.write()  # a blank status tells the worker that nothing was launched, so this one must not fail
        processes.adopt_orphans()
        try:
            launch.become_user(self.order)
        except (OSError, ValueError) as error:
            self.conclude(stopped="launch", detail=str(error))
            return
        self.child = os.fork()
        signal.set_wakeup_fd(self.bell, warn_on_full_buffer=False)
        if self.take_over() if self.child else self.begin():
            self.watch()

    def take_over(self) -> bool:
        """Stand by, and return whether the child was killed with the job still there."""
        os.close(self.writing)
        if not os.waitpid(self.child, 0)[1]:
            return False
        self.child = 0
        self.status.reload()
        if orphans := processes.descendants():  # it may have been killed before it could say what it had spawned
            self.status.fields.setdefault("pid", orphans[0])
        return "pid" in self.status.fields and "seconds" not in self.status.fields

    def begin(self) -> bool:
        """Start the job and return True, or conclude with why it did not start."""
        processes.adopt_orphans()
        if trouble := self.await_snapshots():
            self.conclude(**trouble)
            os.close(self.writing)
            return False
        preparation = launch.Preparation(self.order, self.copy)
        errand = Errand(preparation.run, self.bell)
        answered = self.attend(errand, self.order["patience_s"])
        if self.stopped:
            self.conclude()
        elif not answered:
            self.conclude(stopped="unseen", waits_for=preparation.path)
        elif errand.error:
            self.conclude(stopped="launch" if preparation.in_directory else "unseen", detail=str(errand.error))
        elif preparation.edited:
            self.conclude(stopped="edited", detail=preparation.edited)
        else:
            self.status.save(**errand.result)
            try:
                self.status.save(pid=launch.spawn(self.order, self.writing))
            except (OSError, ValueError) as error:
                self.conclude(stopped="launch", detail=f"cannot start bash: {error}")
        os.close(self.writing)
        return "pid" in self.status.fields

    def await_snapshots(self) -> dict[str, Any]:
        """Wait for the worker to unpack the job's snapshots or make its folder. Return why it cannot start, if so."""
        if self.snapshots_ready is None:
            return {}
        answers = open(self.snapshots_ready, "rb", buffering=0, closefd=False)  # noqa: SIM115
        while True:
            errand = Errand(answers.readline, self.bell)
            while not errand.done and not self.stopped:
                self.listen(time.monotonic() + TOUCH_S, [])
            if self.stopped:
                return {"stopped": self.status.fields["stopped"]}
            answer = json.loads(errand.result) if errand.result else {"stopped": "unprepared"}  # the worker has ended
            if answer.get("waits_for") != self.status.fields.get("waits_for"):
                self.status.save(waits_for=answer.get("waits_for", ""))
            if "waits_for" not in answer:
                return answer

    def watch(self) -> None:
        log = LogWriter(self.log_folder, self.segment_bytes, self.order["secrets"])
        touch_at, output = time.monotonic() + 0.2, [self.reading]
        while self.reap():
            due_at = min(self.stopping.carry_on(), self.background.due_at)
            if self.containers.are_awaited:
                due_at = min(due_at, time.monotonic() + detached.POLL_S)
            while self.remarks:
                self.write(log, f"\n[gpuqueue: {self.remarks.pop(0)}]\n".encode())
            if (now := time.monotonic()) >= touch_at:
                self.status.save()
                self.status.flush()
                self.kernel_kills.mark()
                touch_at = now + TOUCH_S
            # A job whose --output is slow waits for it, as it would under bash, unless it has been told to stop.
            held_up = self.copy and self.copy.full and not self.stopped and "warned_at" not in self.status.fields
            sources = [] if held_up else output + self.containers.output
            if self.listen(min(due_at, touch_at, self.mind_copy()), sources) and not self.pass_on(log):
                output = []
            if not held_up and (data := self.containers.read_output()):
                self.write(log, data)
        with suppress(BlockingIOError):
            while self.pass_on(log):
                pass
        self.write(log, self.containers.read_output())
        if self.status.fields.get("exit_code") and not self.stopped:
            self.copy_errors(log)
            self.status.fields["kernel_killed"] = self.kernel_kills.any()
        log.finish()
        if (watch := self.order["watch"]) and edits.ran_unseen(watch):
            ran_s = time.monotonic() - self.status.fields["started"]
            self.attend(Errand(partial(edits.note_edits, watch, ran_s), self.bell), PATIENCE_S)
        output_error = self.finish_copy()
        if synced := self.order.get("synced"):
            shared_output = self.copy.path if self.copy and self.order["shares_output"] else ""
            self.attend(
                Errand(partial(synced_folder.wrap_up, synced, watch["folder"], shared_output), self.bell), PATIENCE_S
            )
        if watch and left_files.has_changes(watch["folder"]):
            self.attend(Errand(partial(left_files.note, watch["folder"]), self.bell), PATIENCE_S)
        self.conclude(log.tail, output_error=output_error, output=self.order["output"])

    def listen(self, until: float, output: list[int]) -> bool:
        """Sleep until that time, a signal, a message or the end of an errand. Return whether there is output."""
        ready = select.select([self.messages, self.ringing, *output], [], [], max(0, until - time.monotonic()))[0]
        if self.ringing in ready:
            os.read(self.ringing, 1 << 16)
        if self.messages in ready:
            with suppress(BlockingIOError, ValueError):
                for line in os.read(self.messages, 1 << 16).splitlines():
                    self.obey(json.loads(line)) if line.startswith(b"{") else self.stopping.stop(line.decode())
        return self.reading in ready

    def obey(self, message: dict[str, Any]) -> None:
        if "hold" in message:  # a ledger entry that replaces one that was deleted
            with suppress(OSError):
                fcntl.flock(os.open(message["hold"], os.O_RDONLY | os.O_NONBLOCK), fcntl.LOCK_SH | fcntl.LOCK_NB)
        if "limits" in message:
            self.status.save(**{name: message["limits"][name] for name in LIMITS})

    def attend(self, errand: Errand, patience_s: float) -> bool:
        """Wait for an errand, and return whether it is done."""
        while not errand.done:
            until = errand.began_at + (min(SLOW_S, patience_s) if self.stopped else patience_s)
            if time.monotonic() >= until:
                break
            self.listen(min(until, self.mind_copy()), [])
        return errand.done

    def reap(self) -> bool:
        """Collect the processes that have ended, and return whether any of the job's is left."""
        while True:
            self.doubt_exit()
            try:
                # Only a look: should we be killed before the status is saved, our parent can still collect it.
                ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except ChildProcessError:
                self.settle_exit_code(is_any_left=False)
                return False
            if not ended:
                self.containers.look_for_them()
                self.settle_exit_code(is_any_left=True)
                return not self.exited or bool(processes.job_processes())
            exit_code = ended.si_status + (0 if ended.si_code == os.CLD_EXITED else 128)
            if ended.si_pid != self.status.fields["pid"]:
                self.containers.look_for_them()
                self.containers.note_end(ended.si_pid, exit_code)
                self.background.note_end(ended.si_pid, exit_code)
            elif not (self.exited or self.containers.are_awaited or self.background.is_awaited):
                self.status.save(exit_code=exit_code)
            os.waitpid(ended.si_pid, 0)

    def settle_exit_code(self, is_any_left: bool) -> None:
        """Give the job its exit code, once neither a container nor work in the background is awaited."""
        self.containers.carry_on()
        self.background.carry_on(is_any_left)
        self.containers.carry_on()  # a container's failure counts only once there is an exit code to replace
        self.doubt_exit()

    def doubt_exit(self) -> None:
        """Count the job as stopped by a shutdown if it has exited after a TERM to this process."""
        if self.exited and time.monotonic() < self.doubted_until:
            self.stopping.stop("shutdown")

    def pass_on(self, log: LogWriter) -> bool:
        """Move some of the job's output to its log. Return False at the output's end."""
        if data := os.read(self.reading, TAIL_BYTES):
            self.write(log, data)
        return bool(data)

    def write(self, log: LogWriter, data: bytes) -> None:
        log.write(data)
        if self.copy:
            self.copy.write(data)

    def mind_copy(self) -> float:
        """Keep the --output file going, say so while it is slow, and return when to look at it again."""
        if not self.copy:
            return NEVER
        self.copy.carry_on()
        slow_at = self.copy.errand.began_at + SLOW_S if self.copy.errand else NEVER
        waits_for = self.copy.path if time.monotonic() >= slow_at else ""
        if bool(waits_for) != bool(self.status.fields.get("waits_for")):
            self.status.save(waits_for=waits_for)
        return NEVER if waits_for else slow_at

    def finish_copy(self) -> str:
        """Return why the --output file is not whole, or nothing."""
        if not (copy := self.copy):
            return ""
        while copy.carry_on() or copy.close():
            if copy.errand and not self.attend(copy.errand, PATIENCE_S):
                copy.give_up()
                break
        return copy.error

    def copy_errors(self, log: LogWriter) -> None:
        """Add to the log the end of each file that the job sends its errors to, which says why it failed."""
        for (path, appended), before in zip(self.order["error_files"], self.status.fields["error_stamps"], strict=True):
            read = partial(user_files.new_end, os.path.join(self.order["cwd"], path), appended, before)
            errand = Errand(read, self.bell)
            if self.attend(errand, SLOW_S) and errand.result:
                self.write(log, b"[gpuqueue: the end of %s follows]\n%s" % (os.fsencode(path), errand.result))

    def conclude(self, tail: bytes = b"", **changes: object) -> None:
        self.status.conclude(tail, **changes, got_term=bool(self.doubted_until))
        with suppress(OSError):
            os.write(self.wake, b".")
        self.status.flush()


def main() -> None:
    for number in NOTED_SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    with socket.socket(fileno=os.dup(0)) as line:
        text, fds, _, _ = socket.recv_fds(line, 1 << 16, MAX_FDS)
        for fd in fds:
            os.set_inheritable(fd, False)
        while more := line.recv(1 << 16):
            text += more
    if fds:  # without them, the worker has left and this spare was never needed
        Supervisor(json.loads(text), fds).run()
    sys.stderr.flush()
    os._exit(0)
