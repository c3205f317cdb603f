best=$(python train.py --seed 1)
python evaluate.py --load "$best"

# The plan:
# refused: jobs.sh, line 1: the script needs the output of `python train.py --seed 1` at once, but that is a launch.
# Send its output to a file, and let a later launch read the file.
