name="it's"
python train.py --a "$name" --b $'tab\there' --c '$HOME' --d a\ b --e "" --f 模型
python train.py --files configs/*.yaml --pick {x,y} --id "$GPUQUEUE_JOB_ID"

# The plan:
# 0. a=it's b=tab\there c=$HOME (line 2)
#    command: python train.py --a "it's" --b 'tab	here' --c '$HOME' --d 'a b' --e '' --f 模型
# 1. files=*.yaml pick=x,y (line 3)
#    command: python train.py --files configs/*.yaml --pick x y --id "$GPUQUEUE_JOB_ID"
