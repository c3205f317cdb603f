HF_TOKEN=hf_abcdefghijklmnop
python train.py --hub-token $HF_TOKEN --seed 1
python train.py --hub-token $HF_TOKEN --seed 2

# The plan:
# 0. seed=1 (line 2)
#    command: python train.py --hub-token "$HF_TOKEN" --seed 1
#    prelude: "HF_TOKEN=hf_abcdefghijklmnop"
# 1. seed=2 (line 3)
#    command: python train.py --hub-token "$HF_TOKEN" --seed 2
#    prelude: "HF_TOKEN=hf_abcdefghijklmnop"
