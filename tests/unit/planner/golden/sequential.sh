# with: {"sequential": true}
for seed in 1 2 3; do python train.py --seed $seed; done

# The plan:
# 0. seed=1 (line 2)
#    command: python train.py --seed 1
# 1. seed=2 (line 2)
#    command: python train.py --seed 2
#    after [0] succeed: --sequential
# 2. seed=3 (line 2)
#    command: python train.py --seed 3
#    after [1] succeed: --sequential
