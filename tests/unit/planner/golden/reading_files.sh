while read -r model batch; do
  python train.py --model $model --batch $batch
done < models.txt
for config in configs/*.yaml; do python train.py --config $config --name `basename $config .yaml`; done

# The plan:
# 0. model=vit batch=64 (line 2)
#    command: python train.py --model vit --batch 64
# 1. model=vgg batch=32 (line 2)
#    command: python train.py --model vgg --batch 32
# 2. config=large.yaml (line 4)
#    command: python train.py --config configs/large.yaml --name large
# 3. config=small.yaml (line 4)
#    command: python train.py --config configs/small.yaml --name small
