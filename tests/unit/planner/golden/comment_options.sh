for model in vit vgg; do
  python train.py --model $model  # gpuqueue: --mem 12G --name "big one" # why
done
python train.py --model tiny --note '# gpuqueue: --mem 1G'

# The plan:
# 0. model=vit (line 2)
#    command: python train.py --model vit
#    options: {"mem": 12288, "name": "big one"}
# 1. model=vgg (line 2)
#    command: python train.py --model vgg
#    options: {"mem": 12288, "name": "big one"}
# 2. model=tiny note=# gpuqueue: --mem 1G (line 4)
#    command: python train.py --model tiny --note '# gpuqueue: --mem 1G'
#    after [0, 1] end: it comes later in the script
# note: the 3 launches run in 2 waves, up to 2 side by side, to keep the script's order. --parallel lifts that order.
