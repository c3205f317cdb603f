"""In these lists, n means that step n must succeed first, and -1 - n that it must only end."""

import pytest

ORDERS = {
    "side by side": ("python a.py --data d --lr 1\npython a.py --data d --lr 2", [[], []]),
    "wait": ("python a.py &\npython b.py &\nwait\npython c.py", [[], [], [-2, -1]]),
    "wait under set -e": ("set -e\npython a.py &\nwait\npython c.py", [[], [0]]),
    "wait that is tested": ("python a.py &\nwait $! || exit 1\npython c.py", [[], [0]]),
    "pacing": ("python a.py &\nwait -n\nsleep 5\npython c.py", [[], []]),
    "checked status": ("python a.py\nif [ $? -ne 0 ]; then echo no; exit 1; fi\npython b.py", [[], [0]]),
    "told status": ("python a.py\nif [ $? = 0 ]; then echo yes; else echo no; fi\npython b.py", [[], []]),
    "file step": ("python a.py\nmv x y\npython b.py", [[], [-1], [-2]]),
    "slow set-up": ("wget x\npython a.py", [[], [-1]]),
    "same file": ("python a.py --save c.pt\npython a.py --x 1\npython a.py --load=./c.pt", [[], [], [0]]),
    "file in a folder": ("python a.py --output_dir r\npython a.py ckpt=r/best.pt --output_dir r", [[], [0]]),
    "folder of files": ("python a.py > r/1\npython a.py > r/2\npython b.py --from r", [[], [], [0, 1]]),
    "pattern": ("python a.py > r/1.txt\npython a.py > r/2.csv\npython b.py r/*.txt", [[], [], [0]]),
    "other folder": ("mkdir d\npython a.py -o d/x\ncd d\npython b.py x", [[], [0]]),
    "shared home": ("for s in 1 2; do python a.py --out_dir r --config r/c.yaml $s; done", [[], []]),
    "no path": ("python a.py --save_steps 5 --output_dim cnn --save true\npython a.py 5 cnn true", [[], []]),
    "overwrite": ("python a.py --save m\npython a.py --load m\npython a.py --save m", [[], [0], [-2]]),
    "emptied log": ("python a.py > l\npython b.py >> l\npython c.py >> l", [[], [-1], [-1]]),
    "rounds": ("for s in 1 2; do python train.py $s; python evaluate.py $s; done", [[], [0], [], [2]]),
    "follow-ups in a row": ("python a.py\npython b.py\npython test.py\npython -m x.eval", [[], [], [0, 1], [0, 1]]),
    "follow-ups of other kinds": ("python -m x.eval.ask\npython convert.py\npython calculate.py", [[], [0], [0, 1]]),
    "rounds of follow-ups": (
        "python merge.py\nfor s in 1 2; do python predict.py $s; python eval.py $s; done\npython plot.py",
        [[], [0], [0, 1], [0], [3], [0, 1, 2, 3, 4]],
    ),
    "follow-up by flag": ("for s in 1 2; do python main.py $s; python main.py --mode test; done", [[], [0], [], [2]]),
    "model that is only tested": (
        "python a.py --out r\npython a.py\npython test.py\npython a.py\npython a.py --model-dir r --eval-only",
        [[], [], [0, 1], [], [0, 3]],
    ),
    "path without a flag": ("./feats d/a\n./feats d/b\n./fit d/a e/m\n./graph --model e/m/last", [[], [], [0], [2]]),
    "same path, same program": ("./fit d/a 1\n./fit d/a 2\n./other d/a\n./other d/a", [[], [], [0, 1], [0, 1]]),
    "shared configuration": ("python a.py c/x.yaml\npython b.py c/x.yaml", [[], []]),
    "stages": (
        'stage=0\nif [ $stage -le 0 ]; then python a.py 1; python a.py 2; fi\nif [ "${stage}" -le 1 ]; then ./b; fi',
        [[], [], [-2, -1]],
    ),
    "no follow-up": ("python a.py\npython train_and_eval.py\npython latest.py --eval", [[], [], []]),
    "first steps": ("python download.py\npython prepare.py\npython a.py\npython b.py", [[], [0], [1], [1]]),
    "first steps at once": ("python prepare.py 1 &\npython prepare.py 2 &\npython a.py", [[], [], [0, 1]]),
    "logs of their own": ("for s in 1 2; do echo go >> $s.log; python a.py >> $s.log; done", [[], [], [-2]]),
    "shared log": ("python a.py >> a.log\necho go >> a.log\npython b.py >> a.log", [[], [-1], []]),
    "saved pid": ("for s in 1 2; do python a.py & echo $! > pid; done", [[], []]),
    "shown result": ("python a.py\npython b.py\ncat result\npython c.py", [[], [], [-2, -1], []]),
    "skip what is done": ("for s in 1 2; do [ -f r/$s ] || python a.py --out r --s $s; done", [[], []]),
}


@pytest.mark.parametrize(("text", "waits"), ORDERS.values(), ids=ORDERS)
def test_jobs_wait_only_where_the_script_implies_it(desk, text, waits):
    assert desk.waits(text) == waits


def test_programs_that_read_the_same_existing_data_run_side_by_side(desk):
    desk.reset({"data/set/part": ""})
    assert desk.waits("python a.py data/set\npython b.py data/set") == [[], []]


def test_lines_drops_all_links_and_sequential_makes_a_row(desk):
    text = "python train.py --save m\npython eval.py --load m\npython a.py --x 1"
    assert desk.waits(text, lines=True) == [[], [], []]
    assert desk.waits(text, sequential=True) == [[], [0], [1]]


def test_a_barrier_costs_one_link_for_each_job(desk):
    plan = desk.plan("python train.py --a 1\n" * 1000 + "python eval.py --a 1\n" * 1000)
    assert sum(len(gate.members) for gate in plan.gates) + sum(len(step.after) for step in plan.steps) == 2000


def test_links_stay_linear_when_each_reader_needs_all_writers_before_it(desk):
    plan = desk.plan("".join(f"python a.py --out r/{n}\npython b.py --from r\n" for n in range(2000)))
    assert sum(len(gate.members) for gate in plan.gates) < 10 * 2000


def test_each_link_says_why(desk):
    plan = desk.plan("python a.py --save m.pt\npython b.py m.pt\nwait\npython c.py")
    assert [gate.reason for gate in plan.gates] == ["reads m.pt, which is written first", "`wait` on line 3"]


def test_the_tasks_of_an_array_do_not_wait_for_each_other(desk):
    assert desk.waits("#SBATCH -a 1-2\npython a.py\nmv x y") == [[], [-1], [], [-3]]
