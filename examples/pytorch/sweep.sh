#!/bin/bash
# Trains a small network at three learning rates, evaluates each, and ranks them. From the repository's root:
#
#     gpuqueue run -f examples/pytorch/sweep.sh                   # on this machine's GPUs
#     gpuqueue run -f examples/pytorch/sweep.sh --simulate 24G    # on the CPU, if it has none
#     bash examples/pytorch/sweep.sh                              # one after another, with no queue
#
# `python3` must have PyTorch. All output goes to sweep-output/. Set EPOCHS for longer trainings.
set -e

for lr in 1e-3 1e-2 1e-1; do
    python3 examples/pytorch/train.py --lr $lr --epochs "${EPOCHS:-3}" --output-dir sweep-output/lr-$lr
    python3 examples/pytorch/evaluate.py --checkpoint sweep-output/lr-$lr/last.pt
done
wait  # for the queue: what follows needs every round of the loop
python3 examples/pytorch/collect.py sweep-output  # gpuqueue: --gpus 0
