"""What the rest of the lab can read of a user's secrets."""

from tests.lab import until

SCRIPT = """
DB_PASSWORD='made up words'
bash -c 'set -x; export WANDB_API_KEY=madeupwandbkey; env; echo "$0" "$HF_TOKEN"' "$DB_PASSWORD"
python -c 'import os; raise OSError("401 for " + os.environ["HF_TOKEN"])' 2> errors.txt
"""


def test_a_jobs_secrets_are_in_its_users_own_files_but_not_in_its_log_or_reason(lab):
    lab.add("a")
    (lab.work / "jobs.sh").write_text(SCRIPT)
    env = {"HF_TOKEN": "made-up-hub-token"}
    lab.run("submit", "--gpus", "0", "--sequential", "--output", "own.txt", "-f", "jobs.sh", env=env)
    printer, failer = lab.client.wait([1, 2], timeout=60)
    public = lab.client.logs(printer) + lab.client.logs(failer) + failer.reason
    assert "401 for [hidden-from-the-log]" in failer.reason and "HF_TOKEN=[hidden-from-the-log]" in public
    own = (lab.work / "own.txt").read_text()
    for secret in ("made-up-hub-token", "made up words", "madeupwandbkey"):
        assert secret in own and secret not in public
    assert "made-up-hub-token" in (lab.work / "errors.txt").read_text()


def test_a_worker_does_not_publish_the_secrets_in_an_outside_processes_command(lab):
    lab.add("a")
    env = {"GPUQUEUE_SIMULATED_GPUS": lab.state("a") / "workers/a/gpus", "CUDA_VISIBLE_DEVICES": 0}
    lab.spawn("a", "python", "train.py", "--api-key", "made-up-key", "--until", "never", env=env)
    (process,) = until(lambda: lab.node("a")["gpus"][0]["processes"])
    assert process["command"] == "python train.py --api-key [hidden] --until never"
