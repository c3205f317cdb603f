"""Every job is sealed, with one key for all of its user's machines."""

import base64
import re
import zlib
from contextlib import suppress

import pytest

from gpuqueue.errors import GpuqueueError, Unreachable
from gpuqueue.security import keyring
from gpuqueue.security.lab_url import LabUrl
from gpuqueue.store import keys, resealing
from gpuqueue.store.staging import Staging
from tests.by_hand import lines, strip_seal, submit
from tests.e2e.test_backup import back_up
from tests.gated import Gated
from tests.lab import until
from tests.release import RELEASES, Release

SECRET = "made-up-hub-token"
PRINT_SECRET = ("--gpus", 0, "--", "printenv", "HF_TOKEN")


def is_readable(lab):
    """Whether the secret is in Redis's files, once base64 and compression are undone."""
    stored = b""
    for path in (lab.root / "redis").rglob("*"):
        with suppress(OSError):  # a rewrite removes files
            stored += path.read_bytes()
    for word in re.findall(rb"[\w+/=]{16,}", stored):
        with suppress(ValueError, zlib.error):
            stored += zlib.decompress(base64.b64decode(word))
    return SECRET.encode() in stored


def test_the_first_job_is_sealed(lab):
    lab.add("a")
    lab.run("submit", "--wait", "--gpus", 0, "--", "sh", "-c", 'test -n "$HF_TOKEN"', env={"HF_TOKEN": SECRET})
    assert not is_readable(lab)


def test_no_worker_runs_an_unsealed_job_whatever_a_member_does_to_redis(lab):
    job = lab.client.submit(["touch", "ran"], gpus=0)
    strip_seal(lab, job)
    lab.redis.delete("gq:keys")
    assert "has 1 unsealed job" in lab.run("doctor").stdout
    lab.run("key")
    lab.add("a")
    assert "not sealed" in lab.client.wait(job)[0].reason and not (lab.work / "ran").exists()


def test_a_newcomer_does_not_seal_what_was_planted_in_their_name(lab):
    job, newcomer = lab.client.submit(["touch", "ran"], gpus=0), lab.other_home("newcomer")
    strip_seal(lab, job)
    lab.redis.delete("gq:keys")
    lab.run("run", "--simulate", "24G", "--", "true", env=newcomer, node="laptop")
    assert "1 job in your name with no seal" in lab.run("connect", input=lab.url, env=newcomer).stderr
    lab.add("a", env=newcomer)
    assert "not sealed" in lab.client.wait(job)[0].reason and not (lab.work / "ran").exists()


def test_a_lab_that_was_sealed_from_its_start_never_seals_a_planted_job(bare_lab):
    lab = bare_lab
    lab.serve()
    job, victim = lab.client.submit(["touch", "ran"], gpus=0), lab.other_home("victim") | {"GPUQUEUE_URL": lab.url}
    strip_seal(lab, job)
    lab.redis.delete("gq:keys")
    lab.add("a", env=victim)
    assert "not sealed" in lab.client.wait(job)[0].reason and not (lab.work / "ran").exists()


def test_an_unsealed_job_is_sealed_later_only_on_its_owners_word(lab):
    job = lab.client.submit(["true"], gpus=0)
    strip_seal(lab, job)
    assert "Job 1 would then run as you" in lab.run("key", "--reseal", code=1).stderr
    assert lab.redis.get("gq:batch:1:context").startswith(b"plain")
    assert "sealed 1 stored job" in lab.run("key", "--reseal", "--yes").stderr
    lab.add("a")
    assert lab.client.wait(job)[0].state == "succeeded"


def test_a_backup_from_before_a_new_key_is_taken_over_by_reseal(lab):
    job = lab.client.submit(["true"], gpus=0)
    restore = back_up(lab)
    lab.run("key", "--new")
    restore()
    assert "key --reseal" in lab.run("submit", "--", "true", code=1).stderr
    lab.add("a")
    lab.run("key", "--reseal", "--yes")
    assert [(ended.state, ended.attempts) for ended in lab.client.wait(job)] == [("succeeded", 1)]


def test_jobs_of_a_key_that_was_replaced_elsewhere_are_resealed_where_it_was(lab):
    job, second = lab.client.submit(["true"], gpus=0), lab.other_home("second") | {"GPUQUEUE_URL": lab.url}
    lab.run("key", "--new", env=second)
    assert "key --reseal" in lab.run("connect", input=lab.run("invite", "--me", env=second).stdout).stderr
    lab.run("key", "--reseal", "--yes")
    lab.add("a")
    assert lab.client.wait(job)[0].state == "succeeded"


def test_a_submit_that_a_new_key_overtakes_queues_nothing(lab, monkeypatch):
    commit = Staging._commit
    monkeypatch.setattr(Staging, "_commit", lambda *arguments: (lab.run("key", "--new"), commit(*arguments)))
    with pytest.raises(GpuqueueError, match="key was replaced during this submit"):
        lab.client.submit(["true"])
    assert not lab.redis.keys("rq:job:*")


def test_a_line_with_a_key_that_the_lab_does_not_know_is_refused(lab):
    line, newcomer = str(LabUrl(lab.url, key="ab" * 32)), lab.other_home("newcomer")
    assert "Nothing was saved" in lab.run("connect", input=line, env=newcomer, code=2).stderr
    assert not list(newcomer["HOME"].iterdir())


def test_a_second_machine_makes_no_key_and_its_worker_waits_for_the_right_one(lab):
    job, second = lab.client.submit(["true"], gpus=0), lab.other_home("second")
    assert "invite --me" in lab.run("connect", input=lab.url, env=second).stderr
    (lab.work / "jobs.sh").write_text("touch set-up\npython train.py\n")
    assert "invite --me" in lab.run("submit", "-f", "jobs.sh", env=second, code=1).stderr
    assert "invite --me" in lab.run("doctor", env=second, code=1).stdout
    lab.add("a", env=second)
    until(lambda: "invite --me" in lab.client.job(job).reason)
    assert not keyring.key_path(second["HOME"]).exists() and not (lab.work / "set-up").exists()
    lab.run("connect", input=lab.client.invite(me=True), env=second)
    assert [(ended.state, ended.attempts) for ended in lab.client.wait(job)] == [("succeeded", 1)]
    lab.run("submit", "--wait", "--gpus", 0, "--", "true", env=second)


def test_a_machine_that_made_a_key_for_its_own_runs_can_resume_them_under_the_labs_key(lab):
    laptop, simulate = lab.other_home("laptop"), ("--simulate", "24G")
    lab.run("run", *simulate, "--gpus", 0, "--", "test", "-e", "go", env=laptop, code=1)
    assert "is kept in" in lab.run("connect", input=lab.client.invite(me=True), env=laptop).stderr
    (lab.work / "go").touch()
    lab.run("run", *simulate, "--resume", 1, env=laptop)


def test_a_new_key_takes_over_every_job_and_locks_the_old_one_out(lab):
    second, old_line = lab.other_home("second"), lab.client.invite(me=True)
    lab.run("connect", input=old_line, env=second)
    lab.add("a", env=second)
    running = Gated(lab).submit().started()
    waiting = lab.client.submit(["printenv", "HF_TOKEN"], env=lab.env | {"HF_TOKEN": SECRET}, gpus=0, after=running.id)
    old, renewed = lab.client.key(), lab.run("key", "--new")
    assert "sealed 2 stored jobs" in renewed.stderr and old not in renewed.stdout
    running.end()
    until(lambda: "invite --me" in lab.client.job(waiting).reason)
    assert "another key" in lab.run("submit", "--", "true", env=second, code=1).stderr
    assert "again" in lab.run("connect", input=old_line, env=second, code=2).stderr
    lab.run("connect", input=lab.client.invite(me=True), env=second)
    assert [(job.state, job.attempts) for job in lab.client.wait("1-2")] == [("succeeded", 1)] * 2
    assert lab.client.logs(waiting) == "[hidden-from-the-log]\n"


@pytest.mark.slow
def test_no_job_fails_while_the_key_is_replaced_under_a_busy_worker(lab):
    lab.add("a")
    ids = submit(lab, "true\n" * 150, lines=True, gpus=0)
    while lab.client.cluster().counts["queued"] > 10:
        done = lab.client.cluster().counts["succeeded"]
        lab.client.key(new=True)
        until(lambda: lab.client.cluster().counts["succeeded"] > done)  # noqa: B023
    assert {(job.state, job.attempts) for job in lab.client.wait(ids)} == {("succeeded", 1)}


def test_a_change_of_key_that_is_broken_off_is_finished_by_the_next_command(lab, monkeypatch):
    ids, whole = [*submit(lab, lines(1)), *submit(lab, lines(2))], resealing._reseal_batch

    def only_the_first(store, batch, *rest):
        if batch.id > 1:
            raise Unreachable("gone")
        return whole(store, batch, *rest)

    with monkeypatch.context() as patch, pytest.raises(Unreachable):
        patch.setattr(resealing, "_reseal_batch", only_the_first)
        lab.client.key(new=True)
    assert [known.resealing for known in keys.read(lab.client.connection).values()] == [True]
    lab.add("a")
    assert {(job.state, job.attempts) for job in lab.client.wait(ids)} == {("succeeded", 1)}


def test_a_lost_key_can_be_replaced(lab):
    job = lab.client.submit(["true"], gpus=0)
    keyring.key_path(lab.home).unlink()
    assert "key --new" in lab.run("submit", "--", "true", code=1).stderr
    lab.run("key", "--new")
    lab.add("a")
    lab.run("submit", "--wait", "--gpus", 0, "--", "true")
    assert "sealed with another key" in lab.client.wait(job)[0].reason


@pytest.mark.slow
@pytest.mark.parametrize("commit", RELEASES)
def test_a_releases_unsealed_jobs_are_sealed_once_leave_redis_files_and_run(lab, commit):
    release = Release(lab, commit)
    release.run("submit", *PRINT_SECRET, env={"HF_TOKEN": SECRET})
    assert is_readable(lab)
    assert "sealed 1 stored job" in lab.run("key").stderr
    until(lambda: not is_readable(lab))
    lab.add("a")
    assert lab.client.wait(1)[0].state == "succeeded" and lab.client.logs(1) == "[hidden-from-the-log]\n"
    assert lab.client.wait(lab.client.submit(like=1))[0].state == "succeeded"


@pytest.mark.slow
def test_a_key_that_a_release_made_on_another_machine_is_not_made_again(lab):
    release, second = Release(lab), lab.other_home("second") | {"GPUQUEUE_URL": lab.url}
    release.run("key")
    release.run("submit", "--", "true")
    assert "invite --me" in lab.run("submit", "--", "true", env=second, code=1).stderr
    assert not keyring.key_path(second["HOME"]).exists()


@pytest.mark.slow
@pytest.mark.parametrize("commit", RELEASES)
def test_a_releases_run_is_resumed(bare_lab, commit):
    lab, simulate = bare_lab, ("--simulate", "24G")
    Release(lab, commit).run("run", *simulate, "--gpus", 0, "--", "test", "-e", "go", code=1)
    (lab.work / "go").touch()
    lab.run("run", *simulate, "--resume", 1)
