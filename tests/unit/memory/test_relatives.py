"""What one kind of a program says about another."""

import pytest

from gpuqueue.memory import estimates, relatives
from gpuqueue.memory.estimates import Estimate, Measurement
from gpuqueue.memory.fingerprint import Kinds
from gpuqueue.memory.relatives import Program
from gpuqueue.model import codec


def signature(options, env=None, program="train.py"):
    return Kinds("u1", {}).of(f"python {program} {options}", "/nowhere", "", env or {}).signature


def measured(peaks, program=None):
    """A program that has run with these options. Each has a peak in MiB, or an estimate."""
    program = program or Program()
    for options, peak in peaks.items():
        known = peak if isinstance(peak, Estimate) else Estimate((peak,))
        program = relatives.with_relative(program, signature(options), known)
    return codec.loads(Program, codec.dumps(program))


def guess(program, options, **more):
    return relatives.estimate_for(signature(options, **more), Estimate(), program)


def alike(option, count=3, rest=""):
    return {f"{rest} {option} {n + 1}": 4000 for n in range(count)}


def test_three_values_with_like_peaks_give_a_provisional_estimate_for_a_fourth():
    assert guess(measured(alike("--chunk-idx", 2)), "--chunk-idx 40").mib is None
    found = guess(measured({"--fold 0": 3960, "--fold 1": 4000, "--fold 2": 3990}), "--fold=40")
    assert (found.mib, found.provisional, found.inference) == (5000, True, "similar")


def test_a_kind_that_has_run_keeps_its_own_estimate():
    for own in (Estimate((9000,)), Estimate(floor_mib=9000)):
        assert relatives.estimate_for(signature("--fold 9"), own, measured(alike("--fold"))) == own


@pytest.mark.parametrize("option", ["--seq-len", "--hidden_dim", "--num-beams", "--imgsz", "--lora-r", "--max-tokens"])
def test_an_option_whose_name_speaks_of_size_is_never_harmless(option):
    assert guess(measured(alike(option, 5)), f"{option} 4096").mib is None


def test_words_and_unlike_peaks_prove_nothing():
    assert guess(measured({f"--fold 1 --model {m}": 4000 for m in "abc"}), "--fold 1 --model d").mib is None
    assert guess(measured({"--k 1": 4000, "--k 2": 4400, "--k 3": 4800}), "--k 4").mib is None


def test_options_that_move_together_become_harmless_together():
    program = measured({f"--start {n} --end {n + 100}": 4000 for n in (0, 100, 200)})
    assert guess(program, "--start 900 --end 1000").mib == 5000


def test_a_harmless_option_spares_the_programs_other_models_all_probes_but_one():
    program = measured(alike("--fold", rest="--model small"))
    assert guess(program, "--model large --fold 2").mib is None
    assert guess(measured({"--model large --fold 1": 16000}, program), "--model large --fold 2").mib == 20000
    assert signature("--fold 1").program != signature("--fold 1", program="other.py").program


@pytest.mark.parametrize("more", [Estimate(seen_mib=9000), Estimate(floor_mib=10000)], ids=["grew", "out of memory"])
def test_a_job_that_needs_more_unlearns_the_option_that_it_differed_in(more):
    program = measured(alike("--k", rest="--fold 1") | alike("--fold", rest="--k 1"))
    assert program.harmless == {"k", "fold"}
    assert measured({"--k 50 --fold 1": more}, program).harmless == {"fold"}


def test_an_odd_one_out_is_remembered_however_many_like_kinds_follow():
    program = measured({"--k 0": 20000} | alike("--k", 3 * relatives.MAX_RELATIVES))
    assert (len(program.relatives), program.harmless) == (relatives.MAX_RELATIVES, set())


def test_the_tasks_of_an_array_learn_from_each_other_but_only_provisionally():
    program = Program()
    for task in range(20):
        program = relatives.with_relative(program, signature("", {"SLURM_ARRAY_TASK_ID": str(task)}), Estimate((4000,)))
    found = guess(program, "", env={"SLURM_ARRAY_TASK_ID": "20"})
    assert (found.mib, found.provisional) == (5000, True)


def test_a_signature_does_not_give_away_the_value_of_a_variable():
    assert "48151623" not in codec.dumps(signature("--pin $PIN", {"PIN": "48151623"}))


def test_a_time_is_passed_on_only_if_the_option_has_not_changed_it():
    def seconds(*times):
        return guess(measured({f"--k {n}": Estimate((4000,), seconds=s) for n, s in enumerate(times)}), "--k 9").seconds

    assert (seconds(60, 62, 70), seconds(60, 120, 180)) == (62, None)


@pytest.mark.parametrize(("size", "peak_mib"), [(128, 9180), (48, 4380), (8, 1980), (256, 16860), (1024, 0)])
def test_two_batch_sizes_give_a_line_that_is_not_followed_far(size, peak_mib):
    found = guess(measured({"--batch-size 32": 3420, "--batch-size 64": 5340}), f"--batch-size {size}")
    assert (found.mib or 0, found.provisional) == (peak_mib * 1.25, True)


def test_a_line_needs_kinds_that_differ_only_in_batch_size_and_in_harmless_options():
    peaks = {"--bs 32 --fold 1": 3420, "--bs 64 --fold 2": 5340}
    assert guess(measured(peaks), "--bs 128 --fold 3").mib is None
    more = {"--bs 32 --fold 2": 3420, "--bs 32 --fold 3": 3420}
    assert guess(measured(peaks | more), "--bs 128 --fold 3").inference == "batch_size"
    assert guess(measured({"--bs 32": 3420, "--bs 64": 3420}), "--bs 128").mib is None
    assert guess(measured({"--bs 32": 3420, "--bs 64": 5340}), "--bs -1").mib is None


def test_a_kind_reserves_next_to_nothing_only_until_it_is_seen_on_a_gpu():
    nothing, some = Measurement(1, 0, 0), Measurement(1, 4000, 64)
    unused = estimates.after_success_without_gpu(Estimate(), nothing, 5)
    assert (unused.mib, unused.util, unused.inference) == (64, 0, "no_gpu")
    assert estimates.after_sighting(unused, nothing) == Estimate()
    assert estimates.after_oom(unused, 8000).mib is None
    used = estimates.after_success(unused, some, 60, had_whole_gpu=False)
    assert (used.mib, used.seconds) == (4200, 60)
    assert estimates.after_success_without_gpu(used, nothing, 5) == used
