CUDA_VISIBLE_DEVICES=0,1 nohup python train.py --prompt 'a "b"' --tag "c 'd'" > a.log 2>&1 &
python train.py --prompt x'y z' --tag '' &>> b.log # the second
python train.py --prompt '#1' --tag ü>c.log

# The plan:
# 0. prompt=a "b" (line 1)
#    command: python train.py --prompt 'a "b"' --tag "c 'd'" > a.log 2>&1
#    hints: {"gpus": 2}
# 1. prompt=xy z (line 2)
#    command: python train.py --prompt 'xy z' --tag '' &>> b.log
# 2. prompt=#1 (line 3)
#    command: python train.py --prompt '#1' --tag ü > c.log
# note: jobs.sh, line 1: the queue picks the GPUs, so CUDA_VISIBLE_DEVICES only tells how many a job gets.
