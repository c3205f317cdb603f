set -euo pipefail
mkdir -p out
python prepare.py --out out/data
for seed in 1 2; do python train.py --data out/data --seed $seed --out out/$seed; done
python plot.py out/*

# The plan:
# 0. prepare.py --out out/data (line 3)
#    command: python prepare.py --out out/data
# 1. train.py seed=1 (line 4)
#    command: python train.py --data out/data --seed 1 --out out/1
#    after [0] succeed: reads out/data, which is written first
# 2. train.py seed=2 (line 4)
#    command: python train.py --data out/data --seed 2 --out out/2
#    after [0] succeed: reads out/data, which is written first
# 3. plot.py out/* (line 5)
#    command: python plot.py out/*
#    after [0, 1, 2] succeed: reads out/*, which is written first
# note: the 4 launches run in 3 waves, up to 2 side by side, to keep the script's order. --parallel lifts that order.
