"""Several people on one cluster. These tests add system accounts for their duration."""

import base64
import fcntl
import json
import os
import pwd
import secrets
import subprocess
import zlib
from contextlib import contextmanager, suppress

import pytest

from gpuqueue.client import reach, select
from gpuqueue.remote.calls import Declined, attempt_address
from tests.by_hand import strip_seal
from tests.checkouts import commit, git, write
from tests.lab import GPUQUEUE, until

pytestmark = [pytest.mark.root, pytest.mark.slow]

# The checkout, or Python itself, may be closed to other users, so they get the code after root has imported it.
AS_USER = """
import importlib, os, pkgutil, pwd, sys, encodings.idna, gpuqueue, rq, tomlkit
import cryptography.hazmat.primitives.ciphers.aead
from gpuqueue.store import scripts
for module in pkgutil.walk_packages(gpuqueue.__path__, "gpuqueue."):
    if not {"__main__", "dashboard", "deploy", "install", "integrations"} & set(module.name.split(".")):
        importlib.import_module(module.name)
for script in scripts.LUA.glob("*.lua"):
    scripts._source(script.stem)
account = pwd.getpwnam(sys.argv.pop(1))
os.initgroups(account.pw_name, account.pw_gid), os.setgid(account.pw_gid), os.setuid(account.pw_uid)
gpuqueue.cli.main(prog_name="gpuqueue")
"""


class Person:
    def __init__(self, lab):
        self.lab, self.name = lab, f"gq-{secrets.token_hex(4)}"
        self.home = lab.root / self.name
        self.key = self.home / ".config/gpuqueue/key"
        with one_at_a_time():
            subprocess.run(["useradd", "-m", "-d", self.home, "-G", "users", self.name], check=True)
        self.uid = pwd.getpwnam(self.name).pw_uid

    def run(self, *args, code=0, env=None):
        env = self.lab.env | {"HOME": str(self.home), "PATH": os.defpath, "USER": "someone-else"} | (env or {})
        argv = [GPUQUEUE[0], "-c", AS_USER, self.name, *map(str, args)]
        done = subprocess.run(argv, cwd=self.home, env=env, capture_output=True, text=True, umask=0o027)
        assert done.returncode == code, done.stderr
        return done

    def submit(self, line, *flags, **options):
        done = self.run("submit", "--json", *flags, "--", "sh", "-c", line, **options)
        return json.loads(done.stdout)["jobs"][0]["id"]


@contextmanager
def one_at_a_time():
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def contents(folder):
    """Of every file. The drafts of a live worker come and go."""
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            yield path.read_bytes() if path.is_file() else b""


@pytest.fixture
def people(lab):
    both = [Person(lab), Person(lab)]
    yield both
    lab.power_off("a")
    with one_at_a_time():
        for person in both:
            subprocess.run(["userdel", "--force", person.name], check=True)


def test_a_job_runs_as_its_submitter_and_so_does_all_that_it_opens(lab, people):
    one, two = people
    lab.add("a", "24G", "--multi-user")
    (lab.root / "roots").write_text("untouched")
    good = one.submit(
        'id -un; id -Gn; umask; echo "$HOME"; grep ^Uid /proc/$PPID/status | cut -f 2', "--output", "out.log"
    )
    bad = two.submit("true", "--output", lab.root / "roots")
    assert [(job.user, job.failure) for job in lab.client.wait([good, bad])] == [(one.name, None), (two.name, "launch")]
    assert lab.client.logs(good).split() == [one.name, one.name, "users", "0027", str(one.home), str(one.uid)]
    assert (one.home / "out.log").stat().st_uid == one.uid and (lab.root / "roots").read_text() == "untouched"
    assert one.key.stat().st_mode & 0o777 == 0o600
    assert "may run root's jobs" in lab.client.submit(["true"]).reason


def test_a_project_that_is_sent_is_private_to_its_user_on_every_node(lab, people):
    one, two = people
    (one.home / "rows").write_text("secret rows")
    lab.add("a", "24G", "--multi-user")
    lab.add("b", "24G", "--multi-user")
    first = one.submit("cp rows model", "--sync", "--node=a")
    second = one.submit("cat model; echo; stat -c %U rows model; pwd", "--sync", "--node=b", "--after", first)
    assert [job.state for job in lab.client.wait([first, second])] == ["succeeded"] * 2
    *lines, folder = lab.client.logs(second).splitlines()
    assert lines == ["secret rows", one.name, one.name] and os.path.isdir(folder)
    one.home.chmod(0o755)
    assert lab.client.wait([two.submit(f"ls {folder}")])[0].state == "failed"
    assert "Kept batch 1" in lab.run("clean", "--older-than=0s", "--drop-unfetched").stdout
    one.run("clean", "--older-than=0s", "--drop-unfetched")
    until(lambda: not list(one.home.glob(".local/state/gpuqueue/synced/*/**/model")))
    lab.power_off("b")


def test_only_its_owner_fetches_a_jobs_outputs_and_only_from_their_own_folder(lab, people):
    one, two = people
    lab.add("a", "24G", "--multi-user")
    (one.home / ".gitignore").write_text(".*\n")
    lab.client.wait(job := one.submit("echo mine > model", "--sync"))
    assert "only its owner" in two.run("fetch", job, code=1).stderr
    (lab.work / "model").write_text("planted")
    place = lab.redis.hget(f"gq:files:{job}", "folder:1.0")
    lab.redis.hset(f"gq:files:{job}", "folder:1.0", json.dumps(json.loads(place) | {"folder": str(lab.work)}))
    assert "no longer on node a" in one.run("fetch", job, code=1).stderr
    lab.redis.hset(f"gq:files:{job}", "folder:1.0", place)
    one.run("fetch", job)
    assert (one.home / "model").read_text() == "mine\n"


def test_only_its_owner_gets_into_a_job_and_has_only_their_own_rights_there(lab, people):
    one, two = people
    lab.add("a", "24G", "--multi-user")
    job = one.submit("touch up; sleep 600")
    until((one.home / "up").exists)
    script = "id -un; id -Gn; umask; echo ${GPUQUEUE_URL-none}; cat /proc/$PPID/environ 2>/dev/null || echo closed"
    done = one.run("exec", job, "--", "sh", "-c", script)
    assert done.stdout.split() == [one.name, one.name, "users", "0027", "none", "closed"]
    assert "only its owner" in two.run("exec", job, "--", "true", code=1).stderr
    lab.run("key")
    with reach.open_caller(lab.client.connection) as caller:  # as a changed client would
        record = select.one_job(lab.client.connection, job)
        with pytest.raises(Declined, match="another key"):
            caller.call(attempt_address(record.placements[0].worker, record.run), {"do": "run"})


def test_a_root_worker_sends_a_users_messages(lab, people, webhook):
    lab.add("a", "24G", "--multi-user")
    people[0].submit("true", "--notify", webhook.address)
    assert until(lambda: webhook.received)[0]["user"] == people[0].name


def test_a_root_worker_asks_git_as_the_jobs_user(lab, people):
    one = people[0]
    os.chown(one.home, 0, 0)  # git lets nobody but its owner set a checkout up
    commit(one.home, {"fit.sh": "echo old", ".gitignore": ".*\nwho", ".gitattributes": "fit.sh filter=who"})
    git(one.home, "config", "filter.who.clean", f"id -un >> {one.home}/who; cat")
    subprocess.run(["chown", "-R", one.name, one.home], check=True)
    lab.add("a", "24G", "--multi-user")
    kept = one.submit("true", "--snapshot")
    (one.home / "fit.sh").write_text("echo edited")
    (one.home / "who").unlink(missing_ok=True)
    plain = one.submit("true", "--no-snapshot")
    assert [job.state for job in lab.client.wait([kept, plain])] == ["succeeded"] * 2
    assert until(lambda: lab.client.job(plain).code).startswith(lab.client.job(kept).code + "+")
    assert set((one.home / "who").read_text().split()) == {one.name}


def test_a_root_worker_serves_a_snapshot_to_its_owner_alone(lab, people):
    one, two = people
    write(one.home, {"fit.sh": "echo old; readlink /proc/$$/fd/255"})
    job = one.submit("bash fit.sh")
    write(one.home, {"fit.sh": "echo edited"})
    lab.add("a", "24G", "--multi-user")
    lab.client.wait(job)
    printed, copy = lab.client.logs(job).split()
    assert printed == "old"
    readers = [subprocess.run(["cat", copy], user=person.name, capture_output=True) for person in (one, two)]
    assert [bool(done.stdout) for done in readers] == [True, False]


def test_a_plain_worker_leaves_other_peoples_jobs(lab, people):
    lab.add("a")
    theirs = people[0].submit("true")
    lab.client.wait(lab.client.submit(["true"]))
    assert f"a worker that may run {people[0].name}'s jobs" in lab.client.job(theirs).reason


@pytest.mark.parametrize("change", ["command", "user", "seal", "key", "context"])
def test_a_job_that_was_tampered_with_fails_with_a_reason(lab, people, change):
    one, two = people
    for person in people:
        person.run("key")
    job, other = one.submit("echo honest"), one.submit("true")
    spec = lab.redis.get(f"gq:spec:{job}")
    if change == "command":
        lab.redis.set(f"gq:spec:{job}", spec.replace(b"honest", b"forged"))
    elif change == "user":
        lab.redis.hset(f"rq:job:{job}", "user", two.name)
    elif change == "seal":
        lab.redis.set(f"gq:spec:{job}", spec.partition(b"\n")[0] + b"\nplain ")
    elif change == "key":
        one.key.write_bytes(two.key.read_bytes())
    else:
        lab.redis.copy(f"gq:batch:{other}:context", f"gq:batch:{job}:context", replace=True)
    lab.add("a", "24G", "--multi-user")
    (ended,) = lab.client.wait(job)
    assert ended.failure == "launch" and "seal" in ended.reason and not lab.client.logs(job)


def test_secrets_are_in_no_redis_value_open_file_or_command_line(lab, people):
    lab.add("a", "24G", "--multi-user")
    job = people[0].submit("sleep 600", "--notify", "http://127.0.0.1:9/s3cr3t", env={"HF_TOKEN": "s3cr3t"})
    until(lambda: "sleep 600" in lab.command_lines("a").values())
    form, _, sealed = lab.redis.get(f"gq:batch:{job}:context").partition(b" ")
    assert form == b"sealed"
    with pytest.raises(zlib.error):
        zlib.decompress(base64.b64decode(sealed))
    for folder in ("redis", "state"):
        stored = b"".join(contents(lab.root / folder))
        assert b"sleep 600" in stored and b"s3cr3t" not in stored
    seen = lab.log("a") + " ".join(lab.command_lines("a").values())
    assert "s3cr3t" not in seen and lab.password not in seen


def test_people_steer_only_their_own_jobs_unless_they_force_it(lab, people):
    one, two = people
    job = one.submit("true")
    assert "--force" in two.run("cancel", job, code=1).stderr
    one.run("hold", job)
    assert (lab.client.job(job).state, lab.client.job(job).forced) == ("held", None)
    two.run("cancel", "--force", job)
    assert (lab.client.job(job).state, lab.client.job(job).forced) == ("cancelled", f"cancel by {two.name}")


def test_a_newcomer_does_not_wait_behind_a_sweep(lab, people):
    one, two = people
    for person in people:
        person.run("key")
    one.run("submit", "--sweep", "n=1,2,3,4,5", "--exclusive", "--", "echo", "{n}")
    newcomer = two.submit("true", "--exclusive")
    lab.add("a", "24G", "--multi-user")
    order = [job.id for job in sorted(lab.client.wait(range(1, 7)), key=lambda job: job.started_at)]
    assert order.index(newcomer) == 1


def forget_key(lab, person):
    """Make them someone who has never had a key."""
    person.key.unlink()
    lab.redis.hdel("gq:keys", person.name)


@pytest.mark.parametrize("came_first", [True, False], ids=["at the upgrade", "a newcomer"])
def test_a_multi_user_worker_runs_late_sealed_jobs_only_of_those_who_came_before_it(lab, people, came_first):
    one = people[0]
    if not came_first:
        lab.add("a", "24G", "--multi-user")
        until(lambda: "earlier_users" in (lab.state("a") / "workers/a/worker.json").read_text())
        lab.end_worker("a")
    job = lab.client.job(one.submit("true"))
    strip_seal(lab, job)
    forget_key(lab, one)
    assert "sealed 1 stored job" in one.run("key").stderr
    lab.add("a", "24G", "--multi-user")
    one.run("submit", "--like", job.id)
    for ended in lab.client.wait("1-2"):
        assert ended.state == "succeeded" if came_first else "anyone may have written it" in ended.reason


def test_a_multi_user_worker_that_lacks_a_key_leaves_its_users_jobs_waiting(lab, people):
    one = people[0]
    job, line = one.submit("true"), one.run("invite", "--me").stdout
    one.key.unlink()
    lab.add("a", "24G", "--multi-user")
    until(lambda: "invite --me" in lab.client.job(job).reason)
    one.run("connect", line)
    assert [(ended.state, ended.attempts) for ended in lab.client.wait(job)] == [("succeeded", 1)]


def test_a_line_with_someone_elses_key_is_refused(lab, people):
    one, two = people
    said = two.run("connect", one.run("invite", "--me").stdout, code=2).stderr
    assert f"the key of {one.name}" in said and not two.key.parent.exists()


def test_an_undo_runs_as_the_jobs_user_and_moves_nothing_that_they_could_not(lab, people):
    person = people[0]
    person.run("key")
    lab.add("a", "24G", "--multi-user")
    lab.outsider("a", 0, 2000)
    (person.home / "rows").write_text("old\n")
    os.chown(person.home / "rows", person.uid, -1)
    (closed := lab.root / "closed").mkdir(0o755)
    (closed / "file").write_text("root's")
    forged = f"printf 'W %s -1 0 {closed}/file\\0' $(date +%s%N) >> ${{LD_PRELOAD%/*}}/changes"
    fails_once = "[ $GPUQUEUE_ATTEMPT != 1 ] || { echo 'CUDA out of memory.'; exit 1; }"
    job = person.submit(f"echo row >> rows; {fails_once}", "--mem=1G")
    person.run("wait", job)
    aside = person.home / f".gpuqueue/undone/{job}.1/rows"
    assert ((person.home / "rows").read_text(), aside.read_text()) == ("old\nrow\n", "row\n")
    assert aside.stat().st_uid == aside.parent.stat().st_uid == person.uid
    person.run("wait", person.submit(f"{forged}; {fails_once}", "--mem=1G"), code=1)
    assert (closed / "file").read_text() == "root's"
