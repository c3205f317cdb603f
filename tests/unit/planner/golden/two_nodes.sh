torchrun --nnodes 2 --nproc_per_node 8 --master_addr head train.py

# The plan:
# 0. train.py (line 1)
#    command: torchrun --nnodes 2 --nproc_per_node 8 --master_addr "$MASTER_ADDR" train.py
#    hints: {"gpus": 8, "nodes": 2}
# note: jobs.sh, line 1: the queue picks the nodes, so it fills in the launcher's addresses and ranks.
