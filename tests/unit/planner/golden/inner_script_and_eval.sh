bash inner.sh vit
command="python train.py --model 'a b'"
eval "$command"

# The plan:
# 0. model=vit (line 1)
#    command: python train.py --model vit
# 1. model=vit amp (line 2)
#    command: python train.py --model vit --amp
# 2. model=a b (line 3)
#    command: python train.py --model 'a b'
