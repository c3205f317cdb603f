"""Starts gpuqueue's commands by forking a Python that has already imported them.

Imports are nine tenths of what a short command costs. A forked command is still a process of its own, with its own
environment, streams, signals and exit status, and it sees nothing that a test has patched.

This file is both the server's script and its client, so it imports nothing from the tests.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import resource
import runpy
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

# Python and the C library read these as they start, so setting them after a fork would have no effect.
START_UP_VARIABLES = ("PYTHON", "LD_PRELOAD", "LANG", "LC_", "LOCPATH", "TZ")
# gpuqueue imports these only inside functions.
LAZY_IMPORTS = ("cryptography.hazmat.primitives.ciphers.aead", "encodings.idna", "rich.live", "rich.table", "tomlkit")
MAX_MESSAGE_BYTES = 2**17
POLL_S = 0.005


def _start_up_variables(env):
    return {name: value for name, value in env.items() if name.startswith(START_UP_VARIABLES)}


class ForkServers:
    """The servers of one test process: one for each library path, since the fake NVML changes that."""

    def __init__(self, usual_env):
        self._usual_start_up = _start_up_variables(usual_env)
        self._servers = {}

    def serving(self, env):
        """Return the server for commands with this environment, or None if they need a new Python."""
        if _start_up_variables(env) != self._usual_start_up:
            return None
        library_path = env.get("LD_LIBRARY_PATH")
        if library_path not in self._servers:
            libraries = {"LD_LIBRARY_PATH": library_path} if library_path else {}
            self._servers[library_path] = ForkServer(self._usual_start_up | libraries)
        return self._servers[library_path]

    def close(self):
        for server in self._servers.values():
            server.close()


class ForkServer:
    """The client's end. The server ends when this is closed, or when this process ends."""

    def __init__(self, env):
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, "-P", __file__]
            self._server = subprocess.Popen(
                command, stdin=theirs, stdout=subprocess.DEVNULL, env=env, cwd="/", start_new_session=True
            )

    def close(self):
        self._line.close()
        self._server.wait()

    def start(self, args, streams, **context):
        """Start `python -m gpuqueue ARGS` on three open files. `context` is its `env`, `cwd` and `mark`."""
        pid = self.ask({"args": args, **context}, [stream.fileno() for stream in streams])
        return ForkedProcess(self, args, pid)

    def run(self, args, input, timeout_s, **context):
        """Do as `subprocess.run` does, with text on all three streams."""
        (their_stdin, stdin), (stdout, their_stdout), (stderr, their_stderr) = _pipe(), _pipe(), _pipe()
        with their_stdin, their_stdout, their_stderr:
            process = self.start(args, [their_stdin, their_stdout, their_stderr], **context)
        threads = ThreadPoolExecutor()
        threads.submit(_write, stdin, input)
        outputs = [threads.submit(_read, stream) for stream in (stdout, stderr)]
        threads.shutdown(wait=False)  # after a time-out, the pipes close only once the lab has ended its processes
        texts = [output.result(timeout_s) for output in outputs]
        return subprocess.CompletedProcess(args, process.wait(timeout_s), *texts)

    def ask(self, request, descriptors=()):
        """Return the server's answer. Each request has a line of its own for that, so threads cannot mix them up."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours:
            with theirs:
                socket.send_fds(self._line, [json.dumps(request).encode()], [theirs.fileno(), *descriptors])
            answer = ours.recv(MAX_MESSAGE_BYTES)
        assert answer, "the fork server has ended"
        return json.loads(answer)


class ForkedProcess:
    """The part of `subprocess.Popen` that needs no pipes."""

    def __init__(self, server, args, pid):
        self._server, self.args, self.pid = server, args, pid
        self.returncode = None

    def poll(self):
        if self.returncode is None:
            self.returncode = self._server.ask({"poll": self.pid})
        return self.returncode

    def wait(self, timeout=None):
        began = time.monotonic()
        while self.poll() is None:
            if timeout is not None and time.monotonic() - began > timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(POLL_S)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _pipe():
    reading, writing = os.pipe()
    return open(reading, errors="replace"), open(writing, "w", errors="replace")


def _read(stream):
    with stream:
        return stream.read()


def _write(stream, text):
    with suppress(BrokenPipeError), stream:
        stream.write(text)


# The server


def _import_everything():
    import gpuqueue

    ours = [module.name for module in pkgutil.walk_packages(gpuqueue.__path__, "gpuqueue.")]
    for name in (*ours, *LAZY_IMPORTS):
        if not name.endswith(".__main__"):
            importlib.import_module(name)
    gc.freeze()  # or each child's collector would touch, and so copy, every page


def _serve():
    """Answer requests until the client has gone. In a forked child, return the arguments of its command."""
    line, statuses = socket.socket(fileno=os.dup(0)), {}
    while True:
        message, descriptors, _, _ = socket.recv_fds(line, MAX_MESSAGE_BYTES, 4)
        if not message:
            sys.exit()
        request, (answer_fd, *streams) = json.loads(message), descriptors
        if pid := request.get("poll"):
            if pid not in statuses and (ended := os.waitpid(pid, os.WNOHANG))[0]:
                statuses[pid] = os.waitstatus_to_exitcode(ended[1])
            _answer(answer_fd, statuses.get(pid))
        elif pid := os.fork():
            statuses.pop(pid, None)  # that of an earlier process with this id
        else:
            line.close()
            _enter(request["env"], request["cwd"], request["mark"], streams)
            _answer(answer_fd, os.getpid())
        for descriptor in descriptors:
            os.close(descriptor)
        if not pid:
            return request["args"]


def _answer(descriptor, value):
    with suppress(BrokenPipeError):  # the test has timed out
        os.write(descriptor, json.dumps(value).encode())


def _enter(env, cwd, mark, streams):
    """Make this child look like a Python that has just been started with `-m`. `mark` tells the lab whose it is."""
    os.setsid()
    resource.setrlimit(psutil.RLIMIT_LOCKS, (mark, mark))
    os.chdir(cwd)
    sys.path.insert(0, cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, (name, descriptor) in enumerate(zip(("stdin", "stdout", "stderr"), streams, strict=True)):
        os.dup2(descriptor, number)
        old = getattr(sys, name)
        mode, buffering = old.mode, 1 if name == "stderr" else -1
        setattr(sys, name, open(number, mode, buffering, old.encoding, old.errors, closefd=False))  # noqa: SIM115


def _run(args):
    """Run the command, and exit as Python does, except that the modules are not taken apart: that costs the most."""
    status = None

    @atexit.register  # first, so that it runs last
    def exit_early():
        if isinstance(status, int):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)

    sys.argv[1:] = args
    try:
        runpy.run_module("gpuqueue", run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        status = ending.code
        raise


if __name__ == "__main__":
    _import_everything()
    _run(_serve())
