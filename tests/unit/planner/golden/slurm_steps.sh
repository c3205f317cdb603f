#!/bin/bash
#SBATCH --nodes=2 --gpus=8 --ntasks-per-node=1 --mem=64G
srun -N1 -n1 python prepare.py
srun --cpus-per-gpu 3 torchrun --nnodes $SLURM_NNODES --node_rank $SLURM_NODEID train.py

# The plan:
# 0. prepare.py (line 3)
#    command: python prepare.py
#    hints: {"gpus": 8, "wished_ram": 65536}
# 1. train.py (line 4)
#    command: torchrun --nnodes 2 --node_rank "$GPUQUEUE_NODE_RANK" train.py
#    hints: {"gpus": 4, "nodes": 2, "wished_cpus": 3, "wished_ram": 65536}
#    after [0] succeed: by its name, prepare.py is a first step
# note: the 2 launches run one after another, to keep the script's order. --parallel lifts that order.
# note: jobs.sh, line 4: the queue picks the nodes, so it fills in the launcher's addresses and ranks.
