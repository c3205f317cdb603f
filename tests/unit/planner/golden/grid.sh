#!/bin/bash
for model in vit vgg; do
  for lr in 0.1 0.01; do
    python train.py --model $model \
      --lr "$lr" > "logs_${model}_$lr.txt" 2>&1
  done
done

# The plan:
# 0. model=vit lr=0.1 (line 4)
#    command: python train.py --model vit --lr 0.1 > logs_vit_0.1.txt 2>&1
# 1. model=vit lr=0.01 (line 4)
#    command: python train.py --model vit --lr 0.01 > logs_vit_0.01.txt 2>&1
# 2. model=vgg lr=0.1 (line 4)
#    command: python train.py --model vgg --lr 0.1 > logs_vgg_0.1.txt 2>&1
# 3. model=vgg lr=0.01 (line 4)
#    command: python train.py --model vgg --lr 0.01 > logs_vgg_0.01.txt 2>&1
