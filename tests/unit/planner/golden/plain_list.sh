python train.py --model vit --output_dir runs/vit --seed 1
python train.py --model vgg --output_dir runs/vgg --seed 1

# the long one
python3 train.py --model vgg --output_dir runs/vgg2 --seed 2

# The plan:
# 0. python model=vit seed=1 (line 1)
#    command: python train.py --model vit --output_dir runs/vit --seed 1
# 1. python model=vgg seed=1 (line 2)
#    command: python train.py --model vgg --output_dir runs/vgg --seed 1
# 2. python3 model=vgg seed=2 (line 5)
#    command: python3 train.py --model vgg --output_dir runs/vgg2 --seed 2
