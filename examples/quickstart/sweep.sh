set -e
mkdir -p runs
for lr in 0.01 0.1 1.5; do
    for seed in 1 2; do
        python3 fit.py --lr $lr --seed $seed --out runs/lr$lr-seed$seed.json
    done
done
python3 rank.py runs    # gpuqueue: --gpus 0
