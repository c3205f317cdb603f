"""The Python API and the commands that need no worker."""

import json
import subprocess
import sys
from dataclasses import asdict

import pytest

import gpuqueue
from gpuqueue import Client, GpuqueueError, InputError, Unreachable, WaitTimeout
from gpuqueue.model.resources import RESOURCES
from tests.by_hand import ByHand

SWEEP = "for seed in $(seq 1 {}); do python train.py --seed $seed; done\n"


def test_every_public_name_can_be_imported():
    assert all(getattr(gpuqueue, name) for name in gpuqueue.__all__)


def test_a_job_has_the_documented_fields(lab):
    job = lab.client.submit(["python", "train.py", "--note", "a b"], mem="1.5g", priority=3, name="mine")
    assert (job.command, job.mem_mib, job.mem_source) == ("python train.py --note 'a b'", 1536, "declared")
    assert (job.state, job.priority, job.name, job.cwd) == ("queued", 3, "mine", str(lab.work))
    assert lab.json("show", job.id) == json.loads(json.dumps(lab.client.job(job).to_json()))
    assert "gpuqueue worker" in job.reason
    assert asdict(job) == job.to_json() and type(job.state) is str
    assert {resource.key for resource in RESOURCES} < asdict(job).keys()
    with pytest.raises(WaitTimeout):
        lab.client.wait(job, timeout=0)


@pytest.mark.parametrize(
    ("options", "named"),
    [({"mem": 8}, "--mem"), ({"memory": "8G"}, "mem"), ({"gpus": -1}, "--gpus"), ({"after": 99}, "no job 99")],
)
def test_bad_options_are_named_and_queue_nothing(lab, options, named):
    with pytest.raises(InputError, match=named):
        lab.client.submit(["true"], **options)
    assert not lab.client.jobs()


@pytest.mark.parametrize(
    ("config", "options", "named"),
    [("", {"mem": "8"}, "--mem"), ("", {"notify": "ftp://x"}, "--notify"), ("[defaults]\ngpus = -1", {}, "defaults")],
)
def test_bad_settings_are_refused_before_a_scripts_set_up_runs(lab, config, options, named):
    lab.config.write_text(config)
    script = "mkdir made\npython train.py\n"
    with pytest.raises(InputError, match=named):
        lab.client.submit_script(script, **options)
    flags = [f"--{name}={value}" for name, value in options.items()]
    assert named in lab.run("submit", "-f", "-", *flags, input=script, code=2).stderr
    assert not (lab.work / "made").exists()


def test_a_line_wins_over_the_command_line_which_wins_over_the_config_file(lab):
    lab.config.write_text('[defaults]\nmem = "1G"\npriority = 4\ntime-limit = "2h"\n')
    script = "python a.py\npython b.py  # gpuqueue: --mem 3G\n"
    assert [(job.mem_mib, job.priority) for job in lab.client.submit_script(script)] == [(1024, 4), (3072, 4)]
    assert [job.mem_mib for job in lab.client.submit_script(script, mem="2G")] == [2048, 3072]


def test_a_long_list_is_cut_fairly_and_says_so(lab):
    worker = ByHand(lab.client)
    lab.client.submit_script(SWEEP.format(200), mem="1G")
    for _ in range(60):
        worker.finish(worker.start_next())
    running = [worker.start_next() for _ in range(3)]
    cluster = lab.client.cluster()
    ids = [job.id for job in cluster.jobs]
    assert cluster.truncated and len(ids) == 50 and {*running, 60, 64} <= set(ids) and 1 not in ids
    assert "--all" in lab.run("ls").stdout and len(lab.json("ls", "--all")["jobs"]) == 200


def test_filters_combine(lab):
    worker = ByHand(lab.client)
    lab.client.submit_script(SWEEP.format(3), mem="1G")
    odd = lab.client.submit(["echo", "Größe", "\\udemy", "\udcff"])
    plain = lab.client.submit(["echo", "Größe"])
    worker.start_next()

    def ids(**filters):
        return [job.id for job in lab.client.cluster(**filters).jobs]

    assert (ids(node="a"), ids(batch=1, state="queued"), ids(user="nobody")) == ([1], [2, 3], [])
    assert ids(text="SEED 2") == [2] and plain.id in ids(text="größe") and ids(text="emy") == [odd.id]


def test_a_priority_of_none_is_refused(lab):
    job = lab.client.submit(["true"])
    with pytest.raises(InputError, match="--priority"):
        lab.client.set_priority(None, job)


def test_a_range_or_a_batch_never_reruns_a_success(lab):
    worker = ByHand(lab.client)
    lab.client.submit_script(SWEEP.format(3), mem="1G")
    for state in ("succeeded", "failed", "failed"):
        worker.finish(worker.start_next(), state)
    assert lab.json("retry", "--failed", "1-2", "--mem", "4G")["ids"] == [2]
    assert lab.client.retry(batch=1) == [3] and lab.client.retry(1) == [1]
    assert [job.mem_mib for job in lab.client.jobs()] == [1024, 4096, 1024]


def test_steering_says_what_it_could_not_do(lab):
    lab.client.submit_script(SWEEP.format(3), mem="1G")
    assert lab.client.hold("1-999999999999") == [1, 2, 3]
    assert "Gave priority -2" in lab.run("priority", -2, "2").stdout
    assert (lab.client.job(2).priority, lab.client.job(2).state) == (-2, "held")
    lab.client.cancel(1)
    with pytest.raises(GpuqueueError, match="cancelled"):
        lab.client.release(1)
    assert "job 1" in lab.run("release", 1, 2).stderr


@pytest.mark.parametrize(
    "args",
    [
        ["submit"],
        ["submit", "-f", "missing.sh"],
        ["submit", "train.py"],
        ["sumbit"],
        ["submit", "-f", "/dev/zero"],
        ["submit", "--mem", "8", "--", "true"],
        ["submit", "--output", "{job}.log", "--", "true"],
        ["submit", "--notify", "file:///x", "--", "true"],
        ["show", "99999999999999999999"],
        ["cancel"],
        ["ls", "--state", "done"],
        ["wait", "--batch", "9"],
        ["drain", "nowhere"],
        ["worker", "--name", "../up"],
        ["ls", "--url", "http://host"],
    ],
    ids=" ".join,
)
def test_bad_input_gets_two_lines_and_status_2(lab, args):
    assert 1 <= len(lab.run(*args, code=2).stderr.splitlines()) <= 2
    assert not lab.client.jobs()


def test_no_error_about_redis_shows_the_password(lab):
    for url, error, words in [
        (f"redis://:{lab.password}@127.0.0.1:{lab.free_port()}/0", Unreachable, "refused"),
        (lab.url.replace("@", "x@"), Unreachable, "refuses the password"),
        (f"redis://127.0.0.1:{lab.port}/0", Unreachable, "refuses the password"),
        (f"redis://:{lab.password}/x@127.0.0.1:{lab.port}/0", InputError, "not valid"),
        (f"{lab.url}?colour=blue", InputError, "not valid"),
    ]:
        with pytest.raises(error, match=words) as caught:
            Client(url).check()
        assert lab.password not in str(caught.value)


def test_users_text_cannot_steer_the_terminal_or_widen_the_table(lab):
    ByHand(lab.client)
    job = lab.client.submit(["echo", "\x1b]0;title\x07"], name="[red]\x1b[2J\n" + "宽" * 80)
    for text in (lab.run("ls", env={"COLUMNS": 80}).stdout, lab.run("show", job.id).stdout):
        assert "\x1b" not in text and "[red]\\x1b[2J" in text
    assert max(len(line) + line.count("宽") for line in lab.run("ls", env={"COLUMNS": 80}).stdout.splitlines()) <= 80


@pytest.mark.parametrize(
    ("args", "absent"), [(["--help"], {"redis", "rq"}), (["ls"], {"rq", "rich", "psutil", "cloudpickle", "hydra"})]
)
def test_commands_import_only_what_they_need(lab, args, absent):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "gpuqueue", *args], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "click" in imported and not imported & absent


def test_help_lists_the_everyday_commands_first(lab):
    title, *rows = lab.run("--help").stdout.partition("and exit.\n\n")[2].partition("\n\n")[0].splitlines()
    assert title == "Every day:" and {"submit", "ls", "logs", "cancel"} <= {row.split()[0] for row in rows}


def test_a_narrow_list_keeps_the_ends_of_names_and_reasons(lab):
    worker = ByHand(lab.client)
    lab.client.submit(["true"], name="long " * 30 + "seed=7")
    worker.start_next()
    lab.redis.zadd("gq:beats", {worker.node.id: 1})
    text = lab.run("ls", env={"COLUMNS": 80}).stdout
    assert "seed=7" in text and "forget a`" in " ".join(text.split()) and max(map(len, text.splitlines())) <= 80


def test_habits_from_other_tools_get_a_hint(lab):
    assert "Did you mean ls?" in lab.run("status", code=2).stderr
    assert "--time-limit" in lab.run("submit", "--dry-run", "-t", "02:00:00", "--", "true").stderr


def test_a_plain_wait_reports_each_of_my_failures_once(lab):
    worker = ByHand(lab.client)
    for state in ("failed", "succeeded"):
        lab.client.submit(["true"])
        worker.finish(worker.start_next(), state)
    assert "1 succeeded, 1 failed" in lab.run("wait", code=1).stdout
    assert lab.run("wait").stdout == "1 succeeded.\n"


def test_a_damaged_record_spoils_no_list_and_can_be_cancelled(lab):
    ByHand(lab.client)
    job = lab.client.submit(["true"])
    for key in lab.redis.keys("gq:queue:*"):
        lab.redis.hset(key, "doc", '{"batch"')
    lab.redis.set(f"gq:spec:{job.id}", '{"command":"a"b"}')
    assert "damaged" in lab.run("ls").stdout and lab.client.cancel(job) == [job.id]
