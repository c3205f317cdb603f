# with: {"lines": true, "sweep": {"lr": ["1", "a b"]}}
python train.py --seed 1 --stamp $(date +%s) # as typed
CUDA_VISIBLE_DEVICES=0,1 python train.py --seed 2 --note "a # b" > 'a b.log' &
export CUDA_VISIBLE_DEVICES=3; cd sub && python train.py --seed 3 | tee log # gpuqueue: --mem 2G
python train.py --seed 4 --note "lr {lr}" --also 'say CUDA_VISIBLE_DEVICES=1'
python a.py --gpu 2 & python b.py &

# The plan:
# 0. train.py seed=1 stamp=$(date,+%s) (line 2)
#    command: python train.py --seed 1 --stamp $(date +%s)
# 1. train.py seed=2 note=a # b,>,a b.log (line 3)
#    command: python train.py --seed 2 --note "a # b" > 'a b.log'
#    hints: {"gpus": 2}
# 2. true ; cd sub && python train.py --seed 3 | tee log (line 4)
#    command: true ; cd sub && python train.py --seed 3 | tee log
#    options: {"mem": 2048}
#    hints: {"gpus": 1}
# 3. train.py seed=4 note=lr 1 also=say CUDA_VISIBLE_DEVICES=1 (line 5)
#    command: python train.py --seed 4 --note "lr "1"" --also 'say CUDA_VISIBLE_DEVICES=1'
# 4. train.py seed=4 note=lr a b also=say CUDA_VISIBLE_DEVICES=1 (line 5)
#    command: python train.py --seed 4 --note "lr "'a b'"" --also 'say CUDA_VISIBLE_DEVICES=1'
# 5. a.py --gpu 0 & python b.py & wait (line 6)
#    command: python a.py --gpu 0 & python b.py & wait
# note: jobs.sh, line 3: the queue picks the GPUs, so CUDA_VISIBLE_DEVICES only tells how many a job gets.
# note: jobs.sh, line 6: the queue picks the GPUs, so flags that name one now name the job's own.
