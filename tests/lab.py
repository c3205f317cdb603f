"""A lab on one machine: a real Redis, real workers on simulated GPUs, and a login node. Tests and benchmarks use it."""

import functools
import json
import os
import resource
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest import mock

import psutil
import redis

from gpuqueue.config import read_toml, save, write_private
from gpuqueue.server import configuration
from gpuqueue.server.program import find_redis

GPUQUEUE = [sys.executable, "-m", "gpuqueue"]
TRAIN = Path(__file__).resolve().parent.parent / "examples" / "train.py"
CONFIG = "[worker]\nkill_after = 1\n"
# Only for those who wait for a node to go offline: on a busy machine, a sound worker can be silent for this long.
SOON_OFFLINE = f"{CONFIG}offline_after = 3\n"
FOREIGN_VARIABLES = ("GPUQUEUE_", "CUDA_", "XDG_", "RQ_", "PYTEST_", "PYTHONUNBUFFERED")
FIRST_POLL_S, POLL_S = 0.005, 0.04

# Called before HOME is changed, so that a fetched server is fetched once and not once for each lab.
redis_program = functools.cache(find_redis)


def inherited_env():
    """The part of this process's environment that a lab's processes get."""
    return {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN_VARIABLES)}


def until(condition, timeout_s=30, what=None):
    """Wait until `condition()` is true, and return its value."""
    deadline, pause_s = time.monotonic() + timeout_s, FIRST_POLL_S
    while not (value := condition()):
        if time.monotonic() > deadline:
            code = getattr(condition, "__code__", None)
            where = f"{Path(code.co_filename).name}:{code.co_firstlineno}" if code else condition
            raise AssertionError(f"waited {timeout_s} s in vain for {what or f'the condition at {where}'}")
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, POLL_S)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def signal_together(pids, number):
    """So that none sees another end."""
    for step in (signal.SIGSTOP, number, signal.SIGCONT):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, step)


def _mark_of(pid):
    """Each node's processes carry a number of their own as their limit on file locks, which Linux does not enforce.

    Unlike a parent or an environment, it stays with a process however that detaches.
    """
    with suppress(OSError, IndexError):
        return Path(f"/proc/{pid}/limits").read_text().partition("Max file locks")[2].split()[0]
    return None


class Lab:
    """`with Lab() as lab:` ends every process that the lab started, and removes its folder.

    With `fork_servers`, commands and workers are forked, unless a test gives them options of `subprocess`, such as a
    terminal. Without it each starts a new Python, as benchmarks need.
    """

    def __init__(self, config=CONFIG, fork_servers=None):
        self.fork_servers = fork_servers
        self.root = Path(tempfile.mkdtemp(prefix="lab-")).resolve()
        self.root.chmod(0o755)  # some tests act as other users
        self.home, self.work = self.root / "home", self.root / "work"
        self.config = self.home / ".config" / "gpuqueue" / "config.toml"
        write_private(self.config, config.encode())
        self.work.mkdir()
        shutil.copy(TRAIN, self.work)
        self.events_file = self.root / "events.out"  # named as a log, so that no undo touches it
        self.events_file.touch()
        self.events_file.chmod(0o666)
        self._held = ExitStack()
        self.port, self.password = self.free_port(), secrets.token_hex(12)
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}/0"
        path = [os.path.dirname(sys.executable), os.environ["PATH"], os.path.dirname(redis_program())]
        self.env = inherited_env() | {
            "HOME": str(self.home),
            "PATH": os.pathsep.join(path),
            "GPUQUEUE_URL": self.url,
            "GPUQUEUE_STATE_DIR": str(self.state("login")),
            "TRAIN_EVENTS": str(self.events_file),
        }
        self.server = None  # the Redis process
        self.workers = {}  # each node's latest worker process
        self._gpus, self._marks, self._children = {}, {}, []

    def __enter__(self):
        self._held.enter_context(mock.patch.dict(os.environ, HOME=str(self.home)))  # for the key that `client` uses
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._kill(None)
        self._held.close()
        for facts in self.root.glob("state/*/workers/*/worker.json"):  # a worker for all users has a folder elsewhere
            with suppress(OSError, ValueError, LookupError, TypeError):
                shutil.rmtree(json.loads(facts.read_text())["watch"])
        shutil.rmtree(self.root, ignore_errors=True)

    def on_close(self, action):
        """Have this done once the lab's processes are gone."""
        self._held.callback(action)

    def free_port(self):
        """A port that stays this lab's: a server may listen on it, but the kernel hands it to nobody else."""
        holder = self._held.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]

    # Processes

    def spawn(self, node, *argv, env=None, **options):
        """Start a program in the background, with its output in `log(node)`. In `env`, None unsets."""
        with open(self.root / f"{node}.log", "ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            child = subprocess.Popen(list(map(str, argv)), **streams | self._on(node, env) | options)
        self._children.append(child)
        return child

    def start(self, *args, node="login", env=None, **options):
        """Start a gpuqueue command in the background."""
        if server := self._fork_server(node, env, options):
            with open(os.devnull) as nothing, open(self.root / f"{node}.log", "ab") as log:
                child = server.start(list(map(str, args)), [nothing, log, log], **self._context(node, env))
            self._children.append(child)
            return child
        return self.spawn(node, *GPUQUEUE, *args, env=env, **options)

    def run(self, *args, code=0, node="login", env=None, input="", timeout_s=90, **options):
        """Run a gpuqueue command, which must exit with `code` (None: any) and show no traceback."""
        if server := self._fork_server(node, env, options):
            done = server.run(list(map(str, args)), input, timeout_s, **self._context(node, env))
        else:
            options = self._on(node, env) | {"input": input, "timeout": timeout_s, "errors": "replace"} | options
            done = subprocess.run([*GPUQUEUE, *map(str, args)], capture_output=True, **options)
        output = f"gpuqueue {args} exited with {done.returncode}\n{done.stdout}\n{done.stderr}"
        assert code in (None, done.returncode), output
        assert "Traceback (most recent call last)" not in done.stderr, output
        return done

    def json(self, command, *args, **options):
        return json.loads(self.run(command, "--json", *args, **options).stdout)

    def log(self, node):
        return (self.root / f"{node}.log").read_text(errors="replace")

    def pids(self, node=None):
        """The live processes of one node or of the whole lab, however they were started."""
        marks = {str(mark) for name, mark in self._marks.items() if node in (None, name)}
        return [pid for pid in psutil.pids() if _mark_of(pid) in marks and alive(pid)]

    def command_lines(self, node=None):
        """What `ps` shows of those processes, by pid. Any of them may end while the list is read."""
        found = {}
        for pid in self.pids(node):
            with suppress(psutil.NoSuchProcess):
                found[pid] = " ".join(psutil.Process(pid).cmdline())
        return found

    def supervisors(self, pid):
        """Of a job's process: the inner one, then the outer one. Those that have ended are left out."""
        lines = self.command_lines()
        with suppress(psutil.NoSuchProcess):
            parents = psutil.Process(pid).parents() if pid in lines else []
            return [parent.pid for parent in parents if lines.get(parent.pid, "").endswith("supervisor.py")]
        return []

    def _context(self, node, env):
        """The folder, environment and mark of a process on that node."""
        env = self.env | {"GPUQUEUE_STATE_DIR": self.state(node)} | (env or {})
        return {
            "cwd": str(self.work),
            "env": {name: str(value) for name, value in env.items() if value is not None},
            "mark": self._marks.setdefault(node, 2**40 + secrets.randbits(40)),
        }

    def _on(self, node, env):
        """The same, as options of `subprocess`."""
        context = self._context(node, env)
        mark = context.pop("mark")
        set_mark = functools.partial(resource.setrlimit, psutil.RLIMIT_LOCKS, (mark, mark))
        return context | {"start_new_session": True, "preexec_fn": set_mark}

    def _fork_server(self, node, env, options):
        if self.fork_servers and not options:
            return self.fork_servers.serving(self._context(node, env)["env"])
        return None

    def _kill(self, node):
        def all_gone():
            pids = self.pids(node)
            signal_together(pids, signal.SIGKILL)
            return not pids

        until(all_gone, what="the killed processes to end")
        self._children = [child for child in self._children if child.poll() is None]

    # Redis

    def start_redis(self, **settings):
        """Start Redis, with its data if it ran before. `settings` are Redis's own, with `_` for `-`."""
        folder = self.root / "redis"
        folder.mkdir(mode=0o700, exist_ok=True)
        base = {"bind": "127.0.0.1", "port": self.port, "requirepass": self.password}
        chosen = {name.replace("_", "-"): value for name, value in settings.items()}
        self.server = self.spawn("redis", redis_program(), "-", stdin=subprocess.PIPE)
        with self.server.stdin as stream:
            stream.write(configuration(folder, base | chosen))
        until(self._redis_answers, what="Redis to answer")

    def serve(self, *flags, port=None, node="head", **options):
        """Start `gpuqueue server` in place of a plain Redis, and have the lab use it. Returns its process."""
        save({"url": ""}, self.config)
        options["env"] = {"GPUQUEUE_URL": None} | options.get("env", {})
        process = self.start("server", "--bind", "127.0.0.1", "--port", port or self.port, *flags, node=node, **options)

        def saved_url():
            assert process.poll() is None, self.log(node)
            return read_toml(self.config)["url"]

        self.url = self.env["GPUQUEUE_URL"] = until(saved_url)
        for name in ("redis", "client"):
            self.__dict__.pop(name, None)
        return process

    def kill_redis(self, wipe=False):
        """As `kill -9`. With `wipe` its data is lost too."""
        self._kill("redis")
        if wipe:
            shutil.rmtree(self.root / "redis")

    def restart_redis(self, wipe=False):
        self.kill_redis(wipe)
        self.start_redis()

    def _redis_answers(self):
        assert self.server.poll() is None, self.log("redis")
        with suppress(redis.RedisError):
            return self.redis.ping()
        return False

    @functools.cached_property
    def redis(self):
        unchecked = {"ssl_cert_reqs": "none"} if self.url.startswith("rediss") else {}
        return redis.Redis.from_url(self.url, **unchecked)

    @functools.cached_property
    def client(self):
        from gpuqueue import Client

        return Client(self.url)

    # Nodes

    def state(self, node):
        """Each node has a state folder of its own, as without a shared file system."""
        return self.root / "state" / node

    def other_home(self, name):
        """The environment of a machine that shares no home with the others, and has no URL yet."""
        (self.root / name).mkdir()
        return {"HOME": self.root / name, "GPUQUEUE_URL": None}

    def start_worker(self, node, gpus=None, *flags, env=None):
        """Start a worker without waiting for it. `gpus` is as `--simulate` takes it; by default, as before or 24G."""
        self._gpus[node] = gpus or self._gpus.get(node, "24G")
        arguments = ("worker", "--name", node, "--simulate", self._gpus[node], *flags)
        self.workers[node] = self.start(*arguments, node=node, env=env)
        return self.workers[node]

    def add(self, node, gpus=None, *flags, env=None):
        """Start a worker, and wait until its node is up. A node whose worker has only just ended is still up."""
        worker = self.start_worker(node, gpus, *flags, env=env)

        def is_up():
            assert worker.poll() is None, self.log(node)
            return self.node(node).get("state") == "up"

        until(is_up, what=f"node {node} to be up")
        return worker

    def node(self, name):
        """The node as `ls --json` gives it, or {}."""
        return next((node for node in self.client.cluster().to_json()["nodes"] if node["name"] == name), {})

    def end_worker(self, node, number=signal.SIGTERM):
        """Its jobs go on. Returns its exit status."""
        self.workers[node].send_signal(number)
        return self.workers[node].wait()

    def power_off(self, node):
        """End the node's worker, supervisors, jobs and outsiders at once."""
        self._kill(node)

    def outsider(self, node, gpu, mib, util=0, seconds=600):
        """A process that someone runs by hand on a node that is up. Returns once the node shows its memory."""
        folder = self.state(node) / "workers" / node / "gpus"
        env = {"GPUQUEUE_SIMULATED_GPUS": folder, "CUDA_VISIBLE_DEVICES": gpu, "TRAIN_EVENTS": None}
        flags = ("--mib", mib, "--util", util, "--seconds", seconds)
        child = self.spawn(node, sys.executable, "train.py", *flags, env=env, stdout=subprocess.DEVNULL)
        held = folder / "held" / str(child.pid)

        def holds():
            assert child.poll() is None, self.log(node)
            return held.exists() and held.read_text().split() == [str(gpu), str(mib), str(util)]

        def is_seen():
            listed = (process for card in self.node(node)["gpus"] for process in card["processes"])
            return any(process["pid"] == child.pid and process["mem_mib"] == mib for process in listed)

        until(lambda: holds() and is_seen(), what="the outsider to take its memory")
        return child

    # Jobs

    def submit(self, script, *flags, **options):
        """Submit a script's text with the command line; its jobs' ids, in order."""
        (self.work / "jobs.sh").write_bytes(script.encode() if isinstance(script, str) else script)
        return [job["id"] for job in self.json("submit", "-f", "jobs.sh", *flags, **options)["jobs"]]

    def events(self, event=None, word=None):
        """What train.py itself recorded (`start`, `oom`, `end`), of the runs that have `word` among their arguments."""
        records = map(json.loads, self.events_file.read_text().split("\n")[:-1])
        return [one for one in records if event in (None, one["event"]) and word in (None, *one["argv"])]

    def started(self, word=None, times=1):
        """Wait for that many starts, and return the last."""
        until(lambda: len(self.events("start", word)) >= times, what=f"{times} start(s) of {word or 'any job'}")
        return self.events("start", word)[-1]

    def most_at_once(self):
        running = most = 0
        for record in sorted(self.events(), key=lambda record: record["time"]):
            running += 1 if record["event"] == "start" else -1
            most = max(most, running)
        return most
