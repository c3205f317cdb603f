fit() {
  local model=$1
  shift
  python train.py --model "$model" --save "runs/$model" "$@"
  python evaluate.py --load "runs/$model"
}
fit vit --amp
fit vgg

# The plan:
# 0. train.py model=vit amp (line 4)
#    command: python train.py --model vit --save runs/vit --amp
# 1. evaluate.py load=vit (line 5)
#    command: python evaluate.py --load runs/vit
#    after [0] succeed: reads runs/vit, which is written first
# 2. train.py model=vgg (line 4)
#    command: python train.py --model vgg --save runs/vgg
# 3. evaluate.py load=vgg (line 5)
#    command: python evaluate.py --load runs/vgg
#    after [2] succeed: reads runs/vgg, which is written first
# note: the 4 launches run in 2 waves, up to 2 side by side, to keep the script's order. --parallel lifts that order.
