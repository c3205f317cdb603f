"""Real tools that speak Slurm, unchanged."""

from importlib.util import find_spec

import pytest

from tests.lab import until
from tests.slurm import Slurm

pytestmark = pytest.mark.slow

SUBMITIT = """import os, time, submitit
class Long(submitit.helpers.Checkpointable):
    began = False
    def __call__(self):
        if self.began:
            return 'resumed ' + os.environ['SLURM_RESTART_COUNT']
        self.began = True
        open('began', 'w').close()
        time.sleep(100)
executor = submitit.AutoExecutor(folder='logs')
executor.update_parameters(timeout_min=5, gpus_per_node=1, mem_gb=0.1, slurm_array_parallelism=2)
jobs = executor.map_array(lambda x: (10 // x, os.environ['CUDA_VISIBLE_DEVICES']), [2, 0])
executor.update_parameters(gpus_per_node=0)
long = executor.submit(Long())
executor.update_parameters(slurm_dependency=f'afterok:{long.job_id}')
never = executor.submit(print)
never.cancel()
while not os.path.exists('began'):
    time.sleep(0.05)
long._interrupt(timeout=True)
print(jobs[0].result(), 'ZeroDivisionError' in str(jobs[1].exception()), long.result(), never.state.split()[0])
"""
DISTRIBUTED = """import submitit
def total():
    import torch, torch.distributed as dist
    rank = submitit.helpers.TorchDistributedEnvironment().export().rank
    dist.init_process_group('gloo')
    dist.all_reduce(value := torch.tensor(rank + 1))
    dist.destroy_process_group()
    return int(value)
executor = submitit.AutoExecutor(folder='logs')
executor.update_parameters(timeout_min=5, nodes=2, gpus_per_node=1)
print(executor.submit(total).results())
"""
HYDRA = """import os, hydra
@hydra.main(version_base=None)
def main(cfg):
    open(f'job{cfg.x}', 'w').write(os.environ['SLURM_ARRAY_TASK_ID'])
main()
"""
DASK = """import os
from dask.distributed import Client
from dask_jobqueue import SLURMCluster
scheduler = {'host': '127.0.0.1', 'dashboard_address': '127.0.0.1:0'}
worker = ['--host 127.0.0.1 --no-dashboard']
with SLURMCluster(cores=1, memory='1GB', nanny=False, scheduler_options=scheduler, worker_extra_args=worker) as cluster:
    cluster.scale(1)
    with Client(cluster) as client:
        print(client.submit(lambda: os.environ['SLURM_JOB_NAME']).result(100))
"""
SNAKEFILE = """rule fit:
    output: 'fit.txt'
    resources: gpu=1, mem_mb=100, runtime=5
    shell: 'echo $SLURM_JOB_ID $CUDA_VISIBLE_DEVICES > {output}'
"""
LIGHTNING = """import os, time, lightning, torch
from lightning.pytorch.plugins.environments import SLURMEnvironment
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
    def training_step(self, batch):
        if 'SLURM_RESTART_COUNT' in os.environ:
            print('resumed at', self.global_step)
            self.trainer.should_stop = True
        time.sleep(0.05)
        return self.layer(batch).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
batches = torch.utils.data.DataLoader(torch.ones(4, 1))
quiet = dict.fromkeys(('logger', 'enable_checkpointing', 'enable_progress_bar'), False)
# Each attempt is near its limit from the start, so only the first may heed the warning.
slurm = SLURMEnvironment(auto_requeue='SLURM_RESTART_COUNT' not in os.environ)
lightning.Trainer(max_epochs=10000, accelerator='cpu', plugins=slurm, **quiet).fit(Model(), batches)
"""


def needs(*modules):
    return pytest.mark.skipif(not all(map(find_spec, modules)), reason="needs the extra `frameworks`")


@pytest.fixture
def slurm(lab):
    lab.add("a", "24G,24G", "-d", 1, "--cpus=4")
    return Slurm(lab)


@needs("submitit")
def test_submitit_gets_results_and_exceptions_and_cancels_and_resumes_from_a_checkpoint(slurm):
    slurm.write("driver.py", SUBMITIT)
    done = slurm.run("python driver.py")
    assert (done.stdout, done.stderr) == ("(5, '1') True resumed 1 CANCELLED\n", "")


@needs("submitit")
@pytest.mark.frameworks
def test_submitits_helper_joins_ranks_across_nodes(slurm):
    slurm.lab.add("b", "24G", "--cpus=4")
    slurm.write("driver.py", DISTRIBUTED)
    assert slurm("python driver.py") == "[3, 3]\n"


@needs("hydra", "hydra_plugins.hydra_submitit_launcher")
def test_hydras_submitit_launcher_runs_a_sweep_as_an_array(slurm):
    slurm.write("app.py", HYDRA)
    slurm("python app.py -m +x=5,6 hydra/launcher=submitit_slurm")
    assert [slurm.read(f"job{x}") for x in (5, 6)] == ["0", "1"]


@needs("dask_jobqueue")
def test_dask_starts_a_worker_and_ends_it(slurm):
    slurm.write("driver.py", DASK)
    assert slurm("python driver.py") == "dask-worker\n"
    until(lambda: not slurm.lab.client.jobs(state="running"))


@needs("snakemake_executor_plugin_slurm")
def test_snakemake_runs_a_rule_as_a_job(slurm):
    slurm.write("Snakefile", SNAKEFILE)
    slurm("python -m snakemake --executor slurm -j 1 --slurm-init-seconds-before-status-checks 1")
    assert slurm.read("fit.txt") == "1 1\n"


@pytest.mark.frameworks
def test_lightning_saves_at_its_warning_and_requeues_itself(slurm):
    slurm.write("fit.py", LIGHTNING)
    job = slurm.sbatch("srun python fit.py", "-t 10 --signal=USR1@599 --open-mode=append")
    assert slurm.ended(job) == "COMPLETED|0:0"
    assert "Requeued SLURM job: 1" in slurm.read("slurm-1.out") and "resumed at" in slurm.read("slurm-1.out")
