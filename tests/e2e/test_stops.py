"""An attempt that was told to stop never succeeds, and its program gets its chance to save."""

import os
import signal
import sys

import pytest

from gpuqueue.worker.supervision.main import SHUTDOWN_S
from tests.gated import Gated
from tests.lab import GPUQUEUE, alive, signal_together, until
from tests.saver import SAVES_ON_TERM

SAVER = f"""{SAVES_ON_TERM}
if os.environ['GPUQUEUE_ATTEMPT'] == '1':
    os.symlink(str(os.getpid()), 'pid')
    time.sleep(600)
"""
OUTLAST_A_SHUTDOWN = f"""while not os.path.exists('go'):
    time.sleep(0.02)
time.sleep({2 * SHUTDOWN_S})
"""
# Lightning, too, puts the default handler back as soon as it has left its loop.
SLOW_TO_END = f"""import os, signal, sys, time
if os.environ['GPUQUEUE_ATTEMPT'] != '1':
    sys.exit()
told = []
signal.signal(signal.SIGTERM, lambda *_: told.append(True))
os.symlink(str(os.getpid()), 'pid')
while not told:
    time.sleep(0.02)
signal.signal(signal.SIGTERM, signal.SIG_DFL)
open('told', 'w').close()
{OUTLAST_A_SHUTDOWN}"""


@pytest.fixture
def saver(lab):
    """A function that submits a line which runs fit.py, and returns the job's id and the program's pid."""
    lab.config.write_text("[worker]\nkill_after = 60\n")
    lab.add("a")
    (lab.work / "fit.py").write_text(SAVER)

    def start(line, *flags):
        (job,) = lab.submit(line, "--lines", "--mem", "2G", *flags)
        until((lab.work / "pid").is_symlink)
        return job, int((lab.work / "pid").readlink().name)

    return start


def let_it_save(lab):
    until((lab.work / "told").exists)
    (lab.work / "go").touch()


def test_a_cancelled_program_saves_and_stays_cancelled_though_it_exits_with_0(lab, saver):
    job, _ = saver("yes | python fit.py | tee run.log")
    lab.client.cancel(job)
    let_it_save(lab)
    assert lab.client.wait(job, timeout=30)[0].state == "cancelled"
    assert (lab.work / "saved").exists() and (lab.work / "run.log").read_text().endswith("saved\n")


@pytest.mark.parametrize("told", [slice(0, 2), slice(0, 1), slice(1, 2)], ids=["both", "inner", "outer"])
def test_a_program_that_exits_with_0_at_a_shutdown_runs_again(lab, saver, told):
    job, pid = saver("python fit.py")
    signal_together([*lab.supervisors(pid)[told], pid], signal.SIGTERM)
    let_it_save(lab)
    (ended,) = lab.client.wait(job, timeout=30)
    first = lab.client.attempts(job)[0]
    assert (first.exit_code, first.failure, ended.state, ended.attempts) == (0, "node_lost", "succeeded", 2)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--no-watch"]], ids=["watched", "unwatched"])
def test_a_program_that_drops_its_handler_and_ends_slowly_at_a_shutdown_runs_again(lab, saver, flags):
    (lab.work / "fit.py").write_text(SLOW_TO_END)
    job, pid = saver("python fit.py", *flags)
    os.kill(pid, signal.SIGTERM)
    until((lab.work / "told").exists)  # as on a busy machine, where the supervisors are the last to wake
    signal_together(lab.supervisors(pid), signal.SIGTERM)
    let_it_save(lab)
    (ended,) = lab.client.wait(job, timeout=60)
    first = lab.client.attempts(job)[0]
    assert (first.exit_code, first.failure, ended.state, ended.attempts) == (0, "node_lost", "succeeded", 2)


@pytest.mark.slow
def test_a_term_that_reaches_only_the_supervisors_does_not_spoil_a_later_success(lab, saver):
    (lab.work / "fit.py").write_text(f"import os, time\nos.symlink(str(os.getpid()), 'pid')\n{OUTLAST_A_SHUTDOWN}")
    job, pid = saver("python fit.py")
    signal_together(lab.supervisors(pid), signal.SIGTERM)
    (lab.work / "go").touch()
    (ended,) = lab.client.wait(job, timeout=60)
    assert (ended.state, ended.attempts) == ("succeeded", 1)


def test_a_program_that_is_fed_by_yes_succeeds_and_what_follows_it_runs(lab):
    lab.add("a")
    ids = lab.submit("yes | python train.py && echo next", "--lines", "--mem", "2G")
    assert lab.client.wait(ids, timeout=30)[0].state == "succeeded" and lab.client.logs(ids[0]).endswith("next\n")


def test_signals_that_the_worker_inherits_blocked_or_ignored_reach_it_and_its_jobs(lab):
    hobble = "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); signal.signal(10, signal.SIG_IGN)"
    code = f"import os, signal, sys; {hobble}; os.execv(sys.argv[1], sys.argv[1:])"
    lab.workers["a"] = lab.spawn("a", sys.executable, "-c", code, *GPUQUEUE, "worker", "--simulate", "24G")
    masks = lab.client.submit(["grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"], mem="1G")
    lab.client.wait(masks, timeout=30)
    # The C library keeps two signals, 32 and 33, for itself.
    assert [int(mask, 16) & ~(3 << 31) for mask in lab.client.logs(masks).split()[1::2]] == [0, 0]
    job = Gated(lab).submit().started()
    assert lab.end_worker("a") == 0 and alive(job.pid)
