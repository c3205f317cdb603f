import pytest

from gpuqueue.devices.visible import offered
from gpuqueue.errors import InputError
from gpuqueue.model.gpus import Gpu

GPUS = [Gpu(0, "GPU-aa11"), Gpu(1, "GPU-aa22"), Gpu(2, "GPU-bb33", sliced=True)]
GPUS += [Gpu(3, "MIG-cc44", parent=2), Gpu(4, "MIG-dd55", parent=2)]


@pytest.mark.parametrize(
    ("variable", "indexes"),
    [
        (None, (0, 1, 2, 3, 4)),
        ("1", (1,)),
        (" 1, 0,1,", (0, 1)),
        ("0,-1,1", (0,)),
        ("GPU-aa22", (1,)),
        ("GPU-AA1,1", (0, 1)),
        ("2", (2, 3, 4)),
        ("GPU-b", (2, 3, 4)),
        ("MIG-dd55", (4,)),
    ],
)
def test_the_variable_limits_what_is_offered_and_a_card_brings_its_slices(variable, indexes):
    assert offered(GPUS, (), variable) == indexes


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        ("", "hides every GPU"),
        ("-1", "hides every GPU"),
        ("NoDevFiles", "hides every GPU"),
        ("7", "'7' in CUDA_VISIBLE_DEVICES names no GPU"),
        ("0,all", "'all' in CUDA_VISIBLE_DEVICES names no GPU"),
        ("0 1", "'0 1' in"),
        ("GPU-aa", "more than one GPU"),
    ],
)
def test_a_value_that_would_silently_hide_gpus_is_refused(variable, cause):
    with pytest.raises(InputError, match=f"(?s){cause}.*unset it"):
        offered(GPUS, (), variable)


def test_devices_win_over_the_variable():
    assert offered(GPUS, (2,), "nonsense") == (2, 3, 4)
    with pytest.raises(InputError, match="no GPU 5"):
        offered(GPUS, (5,), None)
