"""Whether a GPU is of the model that a user asks for, with `--gpu-type` or Slurm's `gpu:MODEL`."""

import re
from functools import lru_cache

from gpuqueue.model.gpus import Gpu

# These patterns read text that `_normalize` has returned.
MODEL_NUMBER = r"\b[a-z]+(\d+)"  # the 100 of A100
WITH_MEMORY_SIZE = r"(.+) (\d+gb?)"  # a100 80gb
WITH_MIG_PROFILE = r"(.*?) ?(?:mig ?(.*)|(\b\d[cg]\b.*|\dg ?\d+gb.*))"  # mig, 3g, h100 1g 10gb, h100 mig 1g 10gb


def matches(wanted: str, gpu: Gpu) -> bool:
    """Return whether the GPU is of the wanted model. An empty text matches every GPU.

    A card matches a part of its name, whatever the case and the separators: `rtx_3090`, `rtx3090` or `3090`. A MIG
    slice matches only a text that ends in `MIG` or in its profile, such as `1g.10gb` or `h100_1g.10gb`.
    """
    return not wanted or _name_matches(wanted, gpu.name, gpu.parent is not None)


@lru_cache(maxsize=1024)  # the scheduler asks for each GPU at each decision
def _name_matches(wanted: str, name: str, is_slice: bool) -> bool:
    wanted, name = _normalize(wanted), _normalize(name)
    if not is_slice:
        return _card_matches(wanted, name)
    if not (parts := re.fullmatch(WITH_MIG_PROFILE, wanted)):
        return False
    card, _, profile = name.partition("mig")
    return _card_matches(parts[1], card) and _contains(profile or name, parts[2] or parts[3] or "")


def _normalize(text: str) -> str:
    """Return the text in lower case, with one space for each run of separators."""
    return re.sub(r"[\s_.-]+", " ", text.lower()).strip()


def _card_matches(wanted: str, name: str) -> bool:
    if _contains(name, wanted):
        return True
    # Clusters call an A100-SXM4-80GB `a100_80gb`.
    parts = re.fullmatch(WITH_MEMORY_SIZE, wanted)
    return parts is not None and _contains(name, parts[1]) and f" {parts[2]}" in name


def _contains(name: str, text: str) -> bool:
    """Return whether the name has the text, other than by cutting a model number short, as `A10` would in A100."""
    # Spaces may differ only from the start of a word. Otherwise `T4` would be found in GT 430.
    any_spacing = r"\b" + " ?".join(map(re.escape, text.replace(" ", "")))
    inside_numbers = {
        at for number in re.finditer(MODEL_NUMBER, name) for at in range(number.start(1) + 1, number.end())
    }
    found = re.finditer(f"{re.escape(text)}|{any_spacing}", name)
    return any(match.end() not in inside_numbers for match in found)
