#!/bin/bash
#SBATCH -J "my sweep" --array=0-4:2%1
#SBATCH --gres=gpu:a100:2 -c 4 --mem-per-cpu=2G  # each
#SBATCH --time 1-02:00 --part=long
python train.py --fold $SLURM_ARRAY_TASK_ID --workers $SLURM_CPUS_PER_TASK

# The plan:
# 0. fold=0 task=0 (line 5)
#    command: python train.py --fold 0 --workers 4
#    env: {"SLURM_ARRAY_TASK_ID": "0"}
#    hints: {"gpus": 2, "max_running": 1, "name": "my sweep fold=0 task=0", "time_limit": 93600, "wished_cpus": 4, "wished_ram": 8192}
# 1. fold=2 task=2 (line 5)
#    command: python train.py --fold 2 --workers 4
#    env: {"SLURM_ARRAY_TASK_ID": "2"}
#    hints: {"gpus": 2, "max_running": 1, "name": "my sweep fold=2 task=2", "time_limit": 93600, "wished_cpus": 4, "wished_ram": 8192}
# 2. fold=4 task=4 (line 5)
#    command: python train.py --fold 4 --workers 4
#    env: {"SLURM_ARRAY_TASK_ID": "4"}
#    hints: {"gpus": 2, "max_running": 1, "name": "my sweep fold=4 task=4", "time_limit": 93600, "wished_cpus": 4, "wished_ram": 8192}
# note: jobs.sh, line 2: the array's jobs run one at a time, but in any order. If each needs the one before, use --sequential.
# note: these Slurm options are ignored: --partition. See `gpuqueue submit --help` for the queue's own.
