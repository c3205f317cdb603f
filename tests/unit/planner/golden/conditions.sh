# with: {"args": ["full", "2"]}
case $1 in
  quick | short) epochs=1 ;;
  *) epochs=90 ;;
esac
for run in $(seq "$2"); do
  [ -f "runs/$run/done" ] && continue
  if [[ $epochs -gt 10 ]]; then python train.py --run $run --epochs $epochs; fi
done

# The plan:
# 0. train.py --run 2 --epochs 90 (line 8)
#    command: python train.py --run 2 --epochs 90
