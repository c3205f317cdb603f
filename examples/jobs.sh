#!/bin/bash
# Twelve runs, and no word about GPUs or memory. From the repository's root:
#
#     gpuqueue run -f examples/jobs.sh --simulate 24G,12G
#
# The first run of each model is measured, and the others share GPUs with it.
# These runs are short, so `-t 1` cuts the measuring from 15 seconds to one.

for seed in 1 2 3; do
    python3 examples/train.py --model alexnet --seed $seed --seconds 8   # gpuqueue: -t 1
    python3 examples/train.py --model resnet18 --seed $seed --seconds 8  # gpuqueue: -t 1
    python3 examples/train.py --model resnet50 --seed $seed --seconds 8  # gpuqueue: -t 1
    python3 examples/train.py --model vgg16 --seed $seed --seconds 8     # gpuqueue: -t 1
done
