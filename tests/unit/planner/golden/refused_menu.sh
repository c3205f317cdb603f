select model in vit vgg; do
  python train.py --model $model
done

# The plan:
# refused: jobs.sh, line 1: `select` needs someone to talk to.
# Pass the choice as an argument instead.
