"""Whatever a job does to CUDA_VISIBLE_DEVICES, it names only the job's own cards."""

import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.unit.worker.watch.library.job import LIBC

UUIDS = [f"GPU-{number:x}ace{number:04}-1111-2222-3333-444444444444" for number in range(16)]
SLICES = ["MIG-aaaaaaaa-1111-2222-3333-444444444444", "MIG-bbbbbbbb-1111-2222-3333-444444444444"]
VARIABLE = "CUDA_VISIBLE_DEVICES"
# Prints the variable as CUDA would read it.
SHOW = f"libc.getenv.restype = ctypes.c_char_p\nprint(libc.getenv(b'{VARIABLE}').decode())\n"
# Defines the arguments with which each form starts `printenv`, having asked for card 0.
ARGUMENTS = f"""
import shutil
name, path = b"printenv", shutil.which("printenv").encode()
listed = (name, b"{VARIABLE}", None)
words, env = (ctypes.c_char_p * 3)(*listed), (ctypes.c_char_p * 2)(b"{VARIABLE}=0", None)
pid = ctypes.byref(ctypes.c_int())
ctypes.c_void_p.in_dll(libc, "environ").value = ctypes.addressof(env)
"""
STARTS = [
    "libc.execv(path, words)",
    "libc.execve(path, words, env)",
    "libc.execvp(name, words)",
    "libc.execvpe(name, words, env)",
    "libc.execl(path, *listed)",
    "libc.execle(path, *listed, env)",
    "libc.execlp(name, *listed)",
    "libc.fexecve(os.open(path, os.O_RDONLY), words, env)",
    "libc.execveat(os.open(os.path.dirname(path), os.O_RDONLY), name, words, env, 0)",
    "libc.posix_spawn(pid, path, None, None, words, env); os.wait()",
    "libc.posix_spawnp(pid, name, None, None, words, env); os.wait()",
    f"libc.system(b'echo ${VARIABLE}')",
    f"libc.popen(b'echo ${VARIABLE}', b'w'); os.wait()",
]

own_cards = st.lists(st.integers(0, 15), min_size=1, max_size=8, unique=True)
words = st.integers(0, 17).map(str) | st.sampled_from([*UUIDS, *SLICES, "GPU-", "+1", "01", " 2", "3x", "9" * 30])
values = st.lists(words, min_size=1, max_size=10).map(",".join)
seeded = settings(
    max_examples=20, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), database=None
)


def give(job, cards):
    job.submit(cards=",".join(map(str, cards)), uuids=",".join(UUIDS[card] for card in cards))


def guarded(job, *wanted):
    """Return what a program gets that is started with each of these values."""
    return job.bash(f"for value; do {VARIABLE}=$value printenv {VARIABLE}; done", *wanted).splitlines()


def cards_in(value):
    return [UUIDS.index(word) if word in UUIDS else int(word) for word in value.split(",")]


@seeded
@given(own_cards, st.lists(values, min_size=3, max_size=3))
def test_any_value_becomes_one_of_own_cards_that_then_stays(job, cards, wanted):
    give(job, cards)
    results = guarded(job, *wanted)
    assert all(set(cards_in(result)) <= set(cards) for result in results)
    assert guarded(job, *results) == results


@seeded
@given(own_cards, st.permutations(range(16)), st.integers(1, 16))
def test_own_numbers_stay_and_others_take_the_remaining_cards(job, cards, numbers, count):
    give(job, cards)
    wanted = numbers[:count]
    result = cards_in(*guarded(job, ",".join(map(str, wanted))))
    assert len(result) == len(set(result)) == min(count, len(cards))
    assert [card for card in result if card in wanted] == [card for card in wanted if card in cards]
    assert count > len(cards) or all(got == card for got, card in zip(result, wanted, strict=True) if card in cards)


@seeded
@given(own_cards)
def test_ranks_that_count_from_0_get_one_card_each(job, cards):
    give(job, cards)
    assert sorted(map(int, guarded(job, *range(len(cards))))) == sorted(cards)


def test_a_value_that_names_no_card_stays(job):
    job.submit()
    assert guarded(job, "", "-1", "NoDevFiles", "-1,0") == ["", "-1", "NoDevFiles", "-1,0"]


def test_a_list_ends_at_a_word_that_names_no_card(job):
    job.submit()
    assert guarded(job, "1,-1,2") == ["1"]


def test_a_job_without_cards_gets_none(job):
    job.submit(cards="")
    assert guarded(job, "0", "0,1", UUIDS[0]) == [""] * 3


def test_only_the_uuid_of_an_own_card_stays(job):
    give(job, [3])
    assert guarded(job, UUIDS[3], UUIDS[3][:12], UUIDS[4], "GPU-") == [UUIDS[3], UUIDS[3][:12], "3", "3"]


def test_a_job_on_a_mig_slice_gets_that_slice(job):
    job.submit(cards=SLICES[1], uuids=SLICES[1])
    assert guarded(job, "0", "0,1", *SLICES, UUIDS[0]) == [SLICES[1]] * 5


def test_a_very_long_value_names_only_own_cards(job):
    job.submit()
    assert guarded(job, ",".join(map(str, range(3, 9000))), "x" * 9000)[0] == "2,1"


@pytest.mark.parametrize(
    "change, expected",
    [
        (f"os.environ['{VARIABLE}'] = '0'", "2"),
        (f"libc.putenv(b'{VARIABLE}=0')", "2"),
        (f"libc.setenv(b'{VARIABLE}', b'0', 0)", "1,2"),
        (f"del os.environ['{VARIABLE}']", "1,2"),
        (f"libc.putenv(b'{VARIABLE}')", "1,2"),
        ("libc.clearenv()", "1,2"),
        (f"os.environ['{VARIABLE}'] = ''", ""),
    ],
)
def test_a_change_within_a_process_is_guarded(job, change, expected):
    job.submit()
    assert job.python(f"{LIBC}{change}\n{SHOW}") == f"{expected}\n"


@pytest.mark.parametrize("start", STARTS)
def test_every_way_to_start_a_program_is_guarded(job, start):
    job.submit()
    assert job.python(LIBC + ARGUMENTS + start) == "2\n"


@pytest.mark.parametrize("words", [("-i",), ("-i", "A=1"), ("-u", VARIABLE, "-u", "LD_PRELOAD")])
def test_a_program_that_is_started_without_the_variable_gets_all_own_cards(job, words):
    job.submit()
    leaks = "ASAN_OPTIONS=detect_leaks=0"
    assert job.run("env", *words, "env", leaks, sys.executable, "-Sc", LIBC + SHOW) == "1,2\n"


def test_a_program_without_any_variable_is_told_the_own_cards(job, compiled):
    job.submit()
    assert job.run("env", "-i", compiled("show"), VARIABLE, "CUDA_DEVICE_ORDER") == "1,2\nPCI_BUS_ID\n"


def test_a_program_that_is_started_unseen_is_guarded_when_it_loads(job):
    job.submit()
    assert job.run("printenv", VARIABLE, env=job.env | {VARIABLE: "0"}) == "2\n"


def test_cards_are_always_numbered_by_their_bus(job):
    job.submit()
    assert job.bash("CUDA_DEVICE_ORDER=FASTEST_FIRST printenv CUDA_DEVICE_ORDER") == "PCI_BUS_ID\n"


def test_a_variable_with_a_longer_name_is_left_alone(job):
    job.submit()
    assert job.run("env", f"{VARIABLE}_OLD=0", "printenv", f"{VARIABLE}_OLD") == "0\n"


def test_a_program_can_unset_its_variables_until_none_is_left(job):
    job.submit()
    program = f"""
environ = ctypes.POINTER(ctypes.c_char_p).in_dll(libc, "environ")
for _ in range(len(os.environ)):
    libc.unsetenv(environ[0].partition(b"=")[0])
print(environ[0], flush=True)
os.system("echo ${VARIABLE}")
"""
    assert job.python(LIBC + program) == "None\n1,2\n"
