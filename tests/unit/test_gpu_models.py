import pytest

from gpuqueue.model.gpu_models import matches
from gpuqueue.model.gpus import Gpu

NAMES = {
    "3090": "NVIDIA GeForce RTX 3090",
    "4090": "NVIDIA GeForce RTX 4090",
    "2080ti": "NVIDIA GeForce RTX 2080 Ti",
    "gt430": "GeForce GT 430",
    "a10": "NVIDIA A10",
    "a40": "NVIDIA A40",
    "a4000": "NVIDIA RTX A4000",
    "a100-40": "NVIDIA A100-PCIE-40GB",
    "a100-80": "NVIDIA A100-SXM4-80GB",
    "h100": "NVIDIA H100 80GB HBM3",
    "l4": "NVIDIA L4",
    "l40": "NVIDIA L40",
    "t4": "Tesla T4",
    "t400": "NVIDIA T400 4GB",
}
SLICE_NAMES = {
    "h100/1g": "NVIDIA H100 80GB HBM3 MIG 1g.10gb",
    "h100/3g": "NVIDIA H100 80GB HBM3 MIG 3g.40gb",
    "a100/1g": "NVIDIA A100-SXM4-80GB MIG 1g.10gb",
    "unnamed": "MIG slice",
}
GPUS = {key: Gpu(0, key, name, parent=0 if key in SLICE_NAMES else None) for key, name in (NAMES | SLICE_NAMES).items()}


def matching(wanted):
    return {key for key, gpu in GPUS.items() if matches(wanted, gpu)}


@pytest.mark.parametrize(
    "wanted", ["rtx_3090", "rtx3090", "RTX-3090", " RTX  3090 ", "3090", "nvidia_geforce_rtx_3090"]
)
def test_case_and_separators_do_not_matter(wanted):
    assert matching(wanted) == {"3090"}


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ("RTX 40", {"4090"}),
        ("force rtx", {"3090", "4090", "2080ti"}),
        ("2080ti", {"2080ti"}),
        ("100", {"a100-40", "a100-80", "h100"}),
        ("SXM", {"a100-80"}),
        ("a100_80gb", {"a100-80"}),
        ("a100-40g", {"a100-40"}),
        ("(a10", set()),
        ("", set(GPUS)),
    ],
)
def test_a_part_of_the_name_is_enough(wanted, expected):
    assert matching(wanted) == expected


@pytest.mark.parametrize("wanted", ["A10", "A40", "L4", "T4"])
def test_a_model_number_is_not_the_start_of_a_longer_one(wanted):
    assert matching(wanted) == {wanted.lower()}


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [("H100", {"h100"}), ("nvidia_h100_80gb_hbm3", {"h100"}), ("80GB", {"h100", "a100-80"}), ("40gb", {"a100-40"})],
)
def test_a_cards_model_never_matches_a_slice(wanted, expected):
    assert matching(wanted) == expected


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ("MIG", set(SLICE_NAMES)),
        ("1g.10gb", {"h100/1g", "a100/1g"}),
        ("3g", {"h100/3g"}),
        ("H100 MIG", {"h100/1g", "h100/3g"}),
        ("a100_1g.10gb", {"a100/1g"}),
        ("nvidia_h100_80gb_hbm3_1g.10gb", {"h100/1g"}),
        ("NVIDIA H100 80GB HBM3 MIG 3g.40gb", {"h100/3g"}),
        ("1g.20gb", set()),
    ],
)
def test_a_profile_matches_only_slices(wanted, expected):
    assert matching(wanted) == expected
