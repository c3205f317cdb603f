source env.sh
export EXP_NAME=first
python train.py --width $width
cd configs
unset EXP_GIVEN
EXP_NAME=second python ../train.py --width $width

# The plan:
# 0. train.py train.py (line 3)
#    command: python train.py --width 512
#    env: {"EXP_DATA": "/data/images", "EXP_NAME": "first"}
# 1. train.py ../train.py (line 6)
#    command: EXP_NAME=second python ../train.py --width 512
#    cwd: WORK/configs
#    env: {"EXP_DATA": "/data/images", "EXP_GIVEN": null, "EXP_NAME": "first"}
