import os
import subprocess
from contextlib import contextmanager

from gpuqueue.devices.usage import ClaimTracker
from gpuqueue.model.gpus import Claim, Gpu, Process

A, B = Claim("a", "u1", 10000, since=1, job=1), Claim("b", "u1", 10000, since=2, job=2)


def reading(used_mib, *processes):
    return Gpu(0, "GPU-a", total_mib=24000, used_mib=used_mib, free_mib=24000 - used_mib, processes=processes)


def follow(usage, claims, *figures_mib, mine=("a", "b")):
    for used_mib in figures_mib:
        gpu = usage.attach(reading(used_mib), claims, mine)
    return gpu


def used(gpu):
    return {claim.key: claim.used_mib for claim in gpu.claims}


@contextmanager
def child(**options):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, **options) as process:
        process.stdin.write(b".")
        process.stdout.read(1)
        yield Process(process.pid, 3000, "u1", "cat")


def test_a_process_belongs_to_the_nearest_claim_above_it():
    with child() as process:
        claims = [Claim("far", "u1", 1, pid=os.getppid()), Claim("near", "u1", 5000, pid=os.getpid(), job=4)]
        usage = ClaimTracker()
        gpu = usage.attach(reading(3000, process), claims)
    assert used(gpu) == {"far": 0, "near": 3000}
    assert (gpu.processes[0].job, gpu.outsiders, gpu.room_mib) == (4, False, 21000 - 2000 - 1 - 256)


def test_a_detached_process_is_known_by_its_environment():
    with child(env=os.environ | {"GPUQUEUE_RUN_UID": "b"}, start_new_session=True) as process:
        assert used(ClaimTracker().attach(reading(3000, process), [A, B])) == {"a": 0, "b": 3000}


def test_an_orphan_is_known_by_its_session():
    with subprocess.Popen(
        ["sh", "-c", "exec 3<&0; cat <&3 >/dev/null & echo $!"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as leader:
        orphan = Process(int(leader.stdout.readline()), 700, "u1")
        leader.wait()
        assert used(ClaimTracker().attach(reading(700, orphan), [Claim("k", "u1", 1, pid=leader.pid)])) == {"k": 700}


def test_a_computation_under_no_claim_is_an_outsider_and_a_desktop_is_not():
    assert ClaimTracker().attach(reading(300, Process(os.getpid(), 300, "u1")), [A]).outsiders
    assert not ClaimTracker().attach(reading(3000, Process(os.getpid(), 3000, "u1", graphics=True)), [A]).outsiders


def test_blind_growth_goes_to_the_newest_claim_up_to_its_reservation():
    usage = ClaimTracker()
    follow(usage, [A], 500, 4500, 4500)
    assert used(follow(usage, [A, B], 16500)) == {"a": 6000, "b": 10000}
    assert used(follow(usage, [A, B], 23500)) == {"a": 10000, "b": 13000}
    assert usage.guessed == {"a", "b"}


def test_the_same_reading_is_not_counted_twice():
    usage, gpu = ClaimTracker(), reading(4000)
    follow(usage, [A], 0)
    assert [used(usage.attach(gpu, [A], ["a"])) for _ in range(3)] == [{"a": 0}] * 3
    again = reading(4000)
    usage.attach(again, [A], ["a"])
    assert used(usage.attach(again, [A, B], ["a", "b"])) == {"a": 4000, "b": 0}


def test_the_sum_stays_right_whether_a_claim_or_its_memory_goes_first():
    for steps in ([([A, B], 7000), ([B], 7000)], [([B], 16000), ([B], 7000)]):
        usage = ClaimTracker()
        follow(usage, [A], 0, 9000, 9000)
        follow(usage, [A, B], 16000)
        for claims, used_mib in steps:
            assert used(follow(usage, claims, used_mib))["b"] <= 7000
        assert used(follow(usage, [B], 7000)) == {"b": 7000}


def test_blind_other_peoples_claims_count_as_untaken_but_not_as_outsiders():
    gpu = follow(ClaimTracker(), [A], 0, 9000, 9000, mine=())
    assert (used(gpu), gpu.outsiders) == ({"a": 0}, False)


def test_blind_memory_from_before_the_claim_is_an_outsiders():
    usage = ClaimTracker()
    assert not follow(usage, [], 600).outsiders
    follow(usage, [], 5000)
    gpu = follow(usage, [A], 5000, 5000, 5000)
    assert (used(gpu), gpu.outsiders) == ({"a": 0}, True)


def test_a_race_between_readings_on_a_normal_driver_is_no_reason_to_guess():
    usage = ClaimTracker()
    assert used(follow(usage, [A], 0, 5000)) == {"a": 0}
    usage.attach(reading(5000, Process(os.getpid(), 5000, "bo")), [A], ["a"])
    assert used(follow(usage, [A], 9000, 9000, 9000)) == {"a": 0}
    assert usage.guessed == set()
