python train.py --config configs/small.yaml --out a
sed -i 's/1/2/' configs/small.yaml
python train.py --config configs/small.yaml --out b
tar czf results.tgz a b
cat a/score b/score

# The plan:
# 0. out=a (line 1)
#    command: python train.py --config configs/small.yaml --out a
# 1. sed -i s/1/2/ configs/small.yaml (line 2)
#    command: sed -i s/1/2/ configs/small.yaml
#    options: {"cpus": null, "gpus": 0, "nodes": 1, "ram": null}
#    after [0] end: `sed` on line 2 changes files after the lines above
# 2. out=b (line 3)
#    command: python train.py --config configs/small.yaml --out b
#    after [1] end: `sed` on line 2 changes files first
# 3. tar czf results.tgz a b (line 4)
#    command: tar czf results.tgz a b
#    options: {"cpus": null, "gpus": 0, "nodes": 1, "ram": null}
#    after [2] end: `tar` on line 4 changes files after the lines above
# 4. cat a/score b/score (line 5)
#    command: cat a/score b/score
#    options: {"cpus": null, "gpus": 0, "nodes": 1, "ram": null}
#    after [0] succeed: reads a, which is written first
#    after [2] succeed: reads b, which is written first
#    after [3] end: `tar` on line 4 changes files first
