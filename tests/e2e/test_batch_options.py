"""`--begin`, `--fail-fast` and `--notify-on`, on real workers."""

from pathlib import Path

from tests.lab import GPUQUEUE, until


def test_a_late_job_starts_on_its_node_and_each_message_comes_once_and_in_order(lab, webhook):
    lab.add("a")
    lab.add("b")
    webhook.refusals.append(503)
    options = {"begin": "1s", "node": "b", "notify": webhook.address, "notify_on": "start,failure,end"}
    script = "python train.py --exit 1\npython train.py --seed 2\n"
    first, _ = lab.client.wait(lab.client.submit_script(script, mem="1G", max_running=1, **options))
    assert first.started_at - first.submitted_at > 0.1
    until(lambda: not lab.redis.exists("gq:notices"))
    assert [body["event"] for body in webhook.received] == ["start", "failure", "end"]


def test_a_run_that_holds_itself_ends_and_tells_and_is_resumed_on_the_fixed_code(lab, webhook):
    (lab.work / "fit.py").write_text("raise SystemExit(1)")
    flags = ("--simulate", "24G", "--exclusive", "--fail-fast", 1, "--notify", webhook.address)
    held = lab.run("run", *flags, "--sweep", "n=1,2,3", "--", "python", "fit.py", "{n}", code=1)
    assert "Batch 1 is held: job 1 failed (--fail-fast). `gpuqueue run --resume 1`" in held.stdout
    (lab.work / "fit.py").write_text("")
    assert "3 succeeded" in lab.run("run", "--simulate", "24G", "--resume", 1).stdout
    assert [body["event"] for body in webhook.received] == ["held", "end"]
    assert "gpuqueue run --resume 1" in webhook.received[0]["text"]


def test_a_resumed_run_takes_the_batchs_options_and_refuses_a_jobs(lab):
    run = ("run", "--simulate", "24G")
    lab.run(*run, "--exclusive", "--fail-fast", 1, "--sweep", "n=1,0", "--", "python", "train.py", "--exit={n}", code=1)
    assert "Leave out --mem" in lab.run(*run, "--resume", 1, "--mem", "8G", code=2).stderr
    assert "1 succeeded, 1 failed" in lab.run(*run, "--resume", 1, "--fail-fast", "none", code=1).stdout


def test_a_command_that_waits_keeps_its_address_out_of_ps(lab):
    waiting = lab.spawn("login", *GPUQUEUE, "submit", "--wait", "--notify=http://127.0.0.1:9/s3cr3t", "--", "true")
    until(lab.client.jobs)
    line = Path(f"/proc/{waiting.pid}/cmdline").read_text()
    assert "--wait\0--notify=xxx" in line and "s3cr3t" not in line and line.endswith("\0true\0")
    assert lab.redis.hexists("gq:batch:1", "notify")
