python alpha.py --width 1
python beta.py --width 2

# The plan:
# 0. alpha.py --width 1 (line 1)
#    command: python alpha.py --width 1
# 1. beta.py --width 2 (line 2)
#    command: python beta.py --width 2
# note: this is a list of unrelated programs, so they run side by side. If one needs another, add `set -e`.
