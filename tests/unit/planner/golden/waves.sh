for seed in 1 2; do
  CUDA_VISIBLE_DEVICES=$seed python train.py --seed $seed &
done
wait
python train.py --seed 3 &
sleep 30
python train.py --seed 4 &

# The plan:
# 0. seed=1 (line 2)
#    command: python train.py --seed 1
#    hints: {"gpus": 1}
# 1. seed=2 (line 2)
#    command: python train.py --seed 2
#    hints: {"gpus": 1}
# 2. seed=3 (line 5)
#    command: python train.py --seed 3
#    after [0, 1] end: `wait` on line 4
# 3. seed=4 (line 7)
#    command: python train.py --seed 4
#    after [0, 1] end: `wait` on line 4
# note: jobs.sh, line 2: the queue picks the GPUs, so CUDA_VISIBLE_DEVICES only tells how many a job gets.
