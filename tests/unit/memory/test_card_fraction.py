"""A job that is told to take a fraction of its GPU reserves that fraction of whichever card it gets."""

import pytest

from gpuqueue.memory.estimates import Estimate, Measurement, after_oom, after_sighting, after_success
from gpuqueue.memory.fingerprint import Kinds
from gpuqueue.model import codec
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.jobs import Queue, Request
from gpuqueue.model.signature import Signature
from gpuqueue.scheduling.need import need_of
from gpuqueue.scheduling.snapshot import Waiting

SMALL, LARGE = 24000, 80000


@pytest.mark.parametrize(
    ("command", "env", "fraction"),
    [
        ("vllm serve m --gpu-memory-utilization 0.5", {}, 0.5),
        ("python -m sglang.launch_server --mem-fraction-static=.4", {}, 0.4),
        ("lm_eval --model_args pretrained=m,gpu_memory_utilization=0.3,seed=1", {}, 0.3),
        ("python a.py rollout.gpu_memory_utilization=$SHARE", {"SHARE": "0.6"}, 0.6),
        ("XLA_PYTHON_CLIENT_MEM_FRACTION=.45 python a.py", {}, 0.45),
        ("python a.py", {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.2"}, 0.2),
        ("vllm serve m --config serve.yaml", {}, 0.35),
        ("bash serve.sh", {}, 0.25),
        ("python generate.py", {}, 0.7),
        ("python generate.py --gpu_memory_utilization 0.1", {}, 0.1),
        ("python a.py --gpu-memory-utilization 15 --data_fraction 0.5", {}, 0),
    ],
)
def test_the_fraction_is_found_wherever_it_is_set(tmp_path, command, env, fraction):
    (tmp_path / "serve.yaml").write_text("gpu-memory-utilization: 0.35\n")
    (tmp_path / "serve.sh").write_text("vllm serve m \\\n  --gpu-memory-utilization 0.25\n")
    (tmp_path / "generate.py").write_text("LLM(model, gpu_memory_utilization=0.7)\n")
    assert Kinds("ann", env).of(command, str(tmp_path), "", {}).signature.card_fraction == fraction


def measured(peak_mib, card_mib):
    return Measurement(1, peak_mib, card_mib, model=f"card of {card_mib}", card_mib=card_mib)


def succeeded(peak_mib, card_mib, known=None):
    return after_success(known or Estimate(), measured(peak_mib, card_mib), 60, had_whole_gpu=True)


def need_on(card_mib, estimate, **request):
    queue = Queue(1, Request("ann", **request), kind="k", signature=Signature("p", "s", card_fraction=0.5))
    need = need_of(Waiting(queue, estimate=codec.loads(Estimate, codec.dumps(estimate))), LARGE, [SMALL, LARGE])
    on_card = need.on(Gpu(0, "uuid", f"card of {card_mib}", total_mib=card_mib))
    assert need.smallest_mib <= on_card.mib
    return on_card


@pytest.mark.parametrize("estimate", [succeeded(12400, SMALL), after_sighting(Estimate(), measured(12400, SMALL))])
def test_the_figure_of_a_small_card_is_scaled_to_a_large_one(estimate):
    need = need_on(LARGE, estimate)
    assert (need.peak_mib, need.mib, need.whole) == (40400, 50500, False)


def test_a_run_on_a_large_card_does_not_raise_the_need_on_a_small_one():
    estimate = after_sighting(succeeded(12400, SMALL), measured(40400, LARGE))
    need = need_on(SMALL, estimate)
    assert need.mib == 13020 and need.min_card_mib <= SMALL


def test_a_card_on_which_it_ran_out_of_memory_is_too_small():
    estimate = succeeded(40400, LARGE, after_oom(succeeded(12400, SMALL), 30000, too_small_mib=SMALL))
    assert need_on(SMALL, estimate).min_card_mib > SMALL


def test_a_fraction_that_is_only_a_limit_is_not_reserved():
    assert need_on(LARGE, succeeded(3000, SMALL)).mib == 3750


def test_declared_memory_overrules_the_fraction():
    assert need_on(LARGE, succeeded(12400, SMALL), mem_mib=5000).mib == 5000


@pytest.mark.parametrize("card_mib", [LARGE, 48000])
def test_a_success_on_a_large_card_shows_that_the_fraction_was_only_a_limit(card_mib):
    estimate = succeeded(10000, LARGE, succeeded(10000, SMALL))
    assert need_on(card_mib, estimate).peak_mib == 10000


def test_a_models_own_peaks_win_over_the_fraction():
    assert need_on(SMALL, succeeded(10000, SMALL)).mib == 10500
    assert need_on(SMALL, after_sighting(succeeded(10000, SMALL), measured(11000, SMALL))).peak_mib == 11000
