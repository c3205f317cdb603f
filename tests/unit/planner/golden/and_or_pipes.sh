python train.py --seed 1 && python evaluate.py --seed 1 || echo failed >> failures.txt
yes | python train.py --seed 2 2>&1 | tee -a train.log
(python train.py --seed 3; python evaluate.py --seed 3) &

# The plan:
# 0. seed=1 (line 1)
#    command: python train.py --seed 1 && python evaluate.py --seed 1 || echo failed >> failures.txt
# 1. seed=2 (line 2)
#    command: yes | python train.py --seed 2 2>&1 | tee -a train.log
# 2. seed=3 (line 3)
#    command: python train.py --seed 3; python evaluate.py --seed 3
#    after [1] end: it comes later in the script
# note: the 3 launches run in 2 waves, up to 2 side by side, to keep the script's order. --parallel lifts that order.
