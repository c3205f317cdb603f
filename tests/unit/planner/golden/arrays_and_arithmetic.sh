models=(vit "wide resnet")
declare -A batch=([vit]=64 ["wide resnet"]=16)
for ((i = 0; i < ${#models[@]}; i++)); do
  python train.py --model "${models[i]}" --batch $((batch[${models[i]}] * 2)) --seed $i
done

# The plan:
# 0. model=vit batch=128 seed=0 (line 4)
#    command: python train.py --model vit --batch 128 --seed 0
# 1. model=wide resnet batch=32 seed=1 (line 4)
#    command: python train.py --model 'wide resnet' --batch 32 --seed 1
