# with: {"sweep": {"lr": ["0.1", "0.01"], "model": ["a b"]}}
python train.py --lr {lr} --model '{model}' --out runs/{lr}
python evaluate.py --load runs/{lr}

# The plan:
# 0. train.py lr=0.1 (line 2)
#    command: python train.py --lr 0.1 --model 'a b' --out runs/0.1
# 1. train.py lr=0.01 (line 2)
#    command: python train.py --lr 0.01 --model 'a b' --out runs/0.01
# 2. evaluate.py load=0.1 (line 3)
#    command: python evaluate.py --load runs/0.1
#    after [0] succeed: reads runs/0.1, which is written first
#    after [1] succeed: by its name, it follows up on the launches above
# 3. evaluate.py load=0.01 (line 3)
#    command: python evaluate.py --load runs/0.01
#    after [1] succeed: reads runs/0.01, which is written first
#    after [0] succeed: by its name, it follows up on the launches above
# note: the 4 launches run in 2 waves, up to 2 side by side, to keep the script's order. --parallel lifts that order.
