"""What gpuqueue assumes of NVML, CUDA and PyTorch's allocator. Each check's name is the assumption.

A check gets a `Bench` on an idle GPU, asserts, and returns what it measured.
"""

import time

from gpuqueue.attempts.failures import diagnose
from gpuqueue.devices.processes import holds_driver
from gpuqueue.devices.ranking import MIN_ROOM_MIB
from gpuqueue.model.gpus import MARGIN_MIB
from tests.gpu.bench import HolderFailed, NotCheckable

BLOCK_MIB = 1024
SLACK_MIB = 96  # the driver rounds, and a desktop's figure moves
MAX_RESERVE_MIB = 1024
MAX_READING_S = 0.25
WORKING_UTIL = 20
IDLE_UTIL = 10
CHECKS = []


def check(function):
    CHECKS.append(function)
    return function


def _failure(holder, expression):
    try:
        holder(expression)
    except HolderFailed as error:
        return str(error)
    raise AssertionError(f"{expression} did not fail")


def _cuda_sees(bench, variable):
    return bench.holder(variable=variable)("it.uuids()")


@check
def a_reading_is_quick(bench):
    began = time.monotonic()
    bench.machine.source.read(bench.index)
    seconds = time.monotonic() - began
    assert seconds < MAX_READING_S, f"{seconds:.3f} s"
    return f"{seconds:.3f} s"


@check
def the_driver_keeps_little_memory_for_itself(bench):
    gpu = bench.read()
    kept_mib = gpu.total_mib - gpu.free_mib - sum(process.mem_mib or 0 for process in gpu.processes)
    assert -SLACK_MIB < kept_mib < MAX_RESERVE_MIB, f"{kept_mib} MiB"
    return f"{kept_mib} MiB"


@check
def a_job_gets_the_gpu_that_it_was_given(bench):
    given = {bench.machine.source.visible_devices([gpu]): gpu for gpu in bench.gpus() if not gpu.problem}
    for variable, gpu in given.items():
        assert (seen := _cuda_sees(bench, variable)) == [gpu.uuid[4:]], f"{variable} is {gpu.uuid}, but gave {seen}"
    return ", ".join(variable[:12] for variable in given)


@check
def a_prefix_of_a_uuid_names_a_gpu_and_a_bad_entry_ends_the_list(bench):
    uuid = bench.read().uuid
    assert (seen := _cuda_sees(bench, f"{uuid[:12]},-1,0")) == [uuid[4:]], seen


@check
def a_process_sees_at_most_one_mig_slice(bench):
    if len(slices := [gpu.uuid for gpu in bench.gpus() if gpu.parent is not None]) < 2:
        raise NotCheckable("there are no two slices")
    assert len(seen := _cuda_sees(bench, ",".join(slices))) == 1, f"it sees {len(seen)}"


@check
def a_process_is_listed_under_its_own_pid_and_has_the_driver_open(bench):
    holder = bench.started()
    seen = bench.seen(holder)
    assert seen, "it is not listed; in a container or under WSL gpuqueue then guesses from the GPU's total"
    assert seen.user and not seen.graphics, seen
    return f"a device file is open: {holds_driver(seen.pid)}"


@check
def a_context_is_small(bench):
    free_mib = bench.read().free_mib
    bench.started()
    taken_mib = free_mib - bench.read().free_mib
    assert taken_mib < MIN_ROOM_MIB, f"{taken_mib} MiB"
    return f"{taken_mib} MiB"


@check
def an_allocation_shows_at_once_in_free_memory_and_so_does_its_release(bench):
    holder = bench.started()
    free_mib = bench.read().free_mib
    holder(f"it.take({BLOCK_MIB})")
    assert abs((fell_mib := free_mib - bench.read().free_mib) - BLOCK_MIB) < SLACK_MIB, f"it fell by {fell_mib} MiB"
    holder("it.free()")
    assert abs(kept_mib := free_mib - bench.read().free_mib) < SLACK_MIB, f"{kept_mib} MiB did not return"


@check
def two_processes_share_a_gpu_and_each_has_its_own_figure(bench):
    if bench.read().one_process:
        raise NotCheckable("the GPU is in exclusive compute mode")
    one, other = bench.started(), bench.started()
    one(f"it.take({BLOCK_MIB})")
    assert abs((more_mib := bench.held_mib(one) - bench.held_mib(other)) - BLOCK_MIB) < SLACK_MIB, f"{more_mib} MiB"


@check
def all_the_room_that_is_promised_can_be_taken(bench):
    holder = bench.started()
    if (gpu := bench.read()).total_mib == bench.machine_mib:
        raise NotCheckable("this GPU uses the host's memory")
    holder(f"it.take({gpu.free_mib - MARGIN_MIB})")
    return f"{gpu.free_mib - MARGIN_MIB} of {gpu.total_mib} MiB"


@check
def the_memory_of_a_killed_process_returns(bench):
    free_mib, holder = bench.read().free_mib, bench.started()
    holder(f"it.take({BLOCK_MIB})")
    holder.kill()
    return bench.seconds_until(lambda gpu: gpu.free_mib > free_mib - SLACK_MIB, "the memory")


@check
def utilisation_follows_the_work(bench):
    if bench.read().util is None:
        raise NotCheckable("the driver gives no utilisation")
    holder = bench.started()
    holder(f"it.take({BLOCK_MIB})")
    bench.seconds_until(lambda gpu: gpu.util < IDLE_UTIL, "a process that only holds memory to look idle")
    holder.send("it.work(60)")
    rise = bench.seconds_until(lambda gpu: gpu.util >= WORKING_UTIL, "the work to show")
    own = getattr(bench.seen(holder), "util", None)
    holder.kill()
    fall = bench.seconds_until(lambda gpu: gpu.util < IDLE_UTIL, "the GPU to look idle again")
    return f"rises in {rise}, falls in {fall}; the process's own figure is {own}"


@check
def the_drivers_out_of_memory_error_is_recognised(bench):
    text = _failure(bench.started(), f"it.take({4 * bench.read().total_mib})")
    assert diagnose(text, 1).oom, text


@check
def importing_pytorch_takes_no_gpu_memory(bench):
    free_mib = bench.read().free_mib
    version = bench.holder("Torch")("it.torch.__version__")
    assert (taken_mib := free_mib - bench.read().free_mib) < SLACK_MIB, f"{taken_mib} MiB"
    return f"PyTorch {version}"


@check
def the_drivers_figure_is_pytorchs_cache_plus_a_small_context(bench):
    holder = bench.started("Torch")
    holder(f"it.take({BLOCK_MIB})")
    context_mib = bench.held_mib(holder) - holder("it.torch.cuda.memory_reserved()") // 2**20
    assert 0 <= context_mib < MIN_ROOM_MIB, f"{context_mib} MiB"
    return f"{context_mib} MiB"


@check
def pytorch_keeps_freed_memory_so_a_peak_between_readings_is_still_seen(bench):
    holder = bench.started("Torch")
    free_mib = bench.read().free_mib
    holder(f"it.take({BLOCK_MIB}), it.free()")
    assert (kept_mib := free_mib - bench.read().free_mib) > BLOCK_MIB - SLACK_MIB, f"it kept {kept_mib} MiB"
    holder("it.torch.cuda.empty_cache()")
    assert (kept_mib := free_mib - bench.read().free_mib) < SLACK_MIB, f"empty_cache left {kept_mib} MiB"


@check
def pytorch_empties_its_cache_before_it_runs_out_of_memory(bench):
    holder = bench.started("Torch")
    if (gpu := bench.read()).total_mib == bench.machine_mib:
        raise NotCheckable("this GPU uses the host's memory")
    holder(f"it.take({int(0.5 * gpu.free_mib)}), it.free(), it.take({int(0.7 * gpu.free_mib)})")


@check
def pytorchs_out_of_memory_error_is_recognised_with_its_size(bench):
    wanted_mib = 4 * bench.read().total_mib
    text = _failure(bench.started("Torch"), f"it.take({wanted_mib})")
    found = diagnose(text, 1)
    assert found.oom and abs((found.requested_mib or 0) - wanted_mib) < SLACK_MIB, text


@check
def what_cudnn_takes_to_try_its_algorithms_is_given_back(bench):
    holder = bench.started("Torch")
    peak_mib, _ = holder("it.convolve(1)")
    _, steady_mib = holder("it.convolve(5)")
    holder("it.torch.cuda.empty_cache()")
    _, needed_mib = holder("it.convolve(5)")
    figures = f"peak {peak_mib}, then {steady_mib}, needed {needed_mib} MiB"
    assert steady_mib < 2 * needed_mib + SLACK_MIB, figures
    return figures
