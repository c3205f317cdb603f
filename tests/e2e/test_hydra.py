"""`hydra/launcher=gpuqueue`, with the real Hydra and its Optuna sweeper."""

import signal
import sys
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from gpuqueue.model.options import SETTINGS
from tests.lab import until

ROOT = Path(__file__).resolve().parents[2]
CONFIG = "x: 0\nseed: 0\nsize: 1G\nresults: ${hydra:runtime.output_dir}/results\ntwice: ${twice:${x}}\n"
APP = """
import logging, os, sys, time
import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

OmegaConf.register_new_resolver("twice", lambda x: 2 * x)

@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(cfg):
    logging.info("working")
    job = HydraConfig.get().job
    open(cfg.results, "w").write(f"{cfg.twice} {job.num} {job.id} {os.environ['GPUQUEUE_JOB_ID']}")
    if cfg.x == "wait":
        time.sleep(600)
    assert job.num != cfg.get("failing_run")
    if cfg.x == "exit":
        sys.exit()
    return 12 / cfg.x

main()
"""


@pytest.fixture
def sweep(lab):
    (lab.work / "conf").mkdir()
    (lab.work / "conf/config.yaml").write_text(CONFIG)
    (lab.work / "app.py").write_text(APP)
    command = (sys.executable, "app.py", "hydra/launcher=gpuqueue")
    return lambda *words, flag="-m": lab.spawn("login", *command, *words, flag, env={"PYTHONPATH": ROOT})


def set_default_address(lab, webhook):
    lab.config.write_text(f'{lab.config.read_text()}[defaults]\nnotify = "{webhook.address}"\n')


def test_each_run_is_a_job_of_one_batch_with_its_own_folder_and_options(lab, sweep, webhook):
    set_default_address(lab, webhook)
    lab.add("a")
    assert sweep("x=2,exit", "size=1G,2G", "hydra.launcher.mem=${size}", "hydra.launcher.node=[a]").wait(90) == 0
    (folder,) = lab.work.glob("multirun/*/*")
    results = [(folder / str(number) / "results").read_text() for number in range(4)]
    assert results == ["4 0 1 1", "4 1 2 2", "exitexit 2 3 3", "exitexit 3 4 4"]
    assert "working" in (folder / "1/app.log").read_text() and "working" in lab.client.logs(2)
    assert OmegaConf.load(folder / "1/.hydra/config.yaml").size == "2G" and (folder / "multirun.yaml").exists()
    jobs = lab.client.jobs()
    assert [(job.state, job.mem_mib) for job in jobs] == [("succeeded", 1024), ("succeeded", 2048)] * 2
    assert jobs[1].name == "app #1 x=2 size=2G" and not list(lab.work.glob(".gpuqueue-calls-*"))
    assert {job.batch for job in jobs} == {1} and "4 succeeded" in until(lambda: webhook.received)[0]["text"]


def test_a_run_that_raises_fails_its_job_and_the_sweep_once_the_others_have_ended(lab, sweep):
    lab.add("a")
    with open(lab.work / "conf/config.yaml", "a") as config:
        config.write("hydra:\n  launcher:\n    probe: off\n")
    assert sweep("x=0,1").wait(90) == 1
    assert [job.state for job in lab.client.jobs()] == ["failed", "succeeded"]
    assert "Run #0 (job 1) failed: ZeroDivisionError" in lab.log("login") and "12 / cfg.x" in lab.log("login")


@pytest.mark.slow
def test_optuna_gets_each_runs_value_and_outlives_a_failed_trial(lab, sweep, webhook):
    set_default_address(lab, webhook)
    lab.add("a")
    optuna = ("hydra/sweeper=optuna", "hydra/sweeper/sampler=random", "hydra.sweep.dir=out")
    settings = [f"hydra.sweeper.{word}" for word in ("sampler.seed=0", "n_trials=4", "n_jobs=2", "max_failure_rate=1")]
    assert sweep("x=range(1,100)", "+failing_run=1", "hydra.launcher.mem=1G", *optuna, *settings).wait(90) == 0
    best = OmegaConf.load(lab.work / "out/optimization_results.yaml")
    values = [int((lab.work / f"out/{number}/results").read_text().split()[0]) // 2 for number in (0, 2, 3)]
    assert (best.best_params.x, best.best_value) == (max(values), 12 / max(values))
    assert [job.id for job in lab.client.jobs(state="failed")] == [2]
    assert [job.batch for job in lab.client.jobs()] == [1, 1, 2, 2]
    assert not any(lab.redis.hexists(f"gq:batch:{number}", "notify") for number in (1, 2))


@pytest.mark.slow
def test_seeds_share_a_kind_and_ctrl_c_cancels_the_jobs(lab, sweep):
    lab.add("a")
    driver = sweep("x=wait", "size=1G,2G", "seed=1,2", "hydra.launcher.exclusive=true", "hydra.sweep.dir=out")
    until((lab.work / "out/0/results").exists)
    queues = [lab.redis.hget(f"rq:job:{number}", "origin") for number in (1, 2, 3, 4)]
    assert queues[0] == queues[1] != queues[2] == queues[3]
    driver.send_signal(signal.SIGINT)
    assert driver.wait(30) == -signal.SIGINT
    assert [job.state for job in lab.client.wait("1-4", timeout=30)] == ["cancelled"] * 4
    assert not list(lab.work.glob(".gpuqueue-calls-*"))


@pytest.mark.slow
def test_every_option_of_submit_is_offered_and_checked(lab, sweep):
    assert sweep(flag="--cfg=hydra").wait(60) == 0
    assert set(OmegaConf.create(lab.log("login")).hydra.launcher) > set(SETTINGS)
    assert sweep("x=1", "hydra.launcher.mem=lots").wait(60) == 1
    assert "Error: hydra.launcher: --mem:" in lab.log("login") and "Traceback" not in lab.log("login")
    assert sweep("x=1", "hydra.launcher.after=99").wait(60) == 1
    assert "Error: there is no job 99" in lab.log("login") and not lab.client.jobs()
