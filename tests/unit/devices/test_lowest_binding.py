"""The lowest nvidia-ml-py that pyproject.toml allows. To run this, install it where $LOWEST_NVML_BINDING points:

pip install --no-deps --target "$LOWEST_NVML_BINDING" nvidia-ml-py==VERSION
"""

import os
import re
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest

from gpuqueue.devices import nvml
from tests.fake_nvml import environment, set_faults
from tests.unit.devices.test_sources import ask, training

FOLDER = os.environ.get("LOWEST_NVML_BINDING")
PYPROJECT = Path(__file__).resolve().parents[3] / "pyproject.toml"
LOWEST = re.search(r'"nvidia-ml-py>=([\d.]+)"', PYPROJECT.read_text())[1]
NAMES = sorted(set(re.findall(r'(?:pynvml\.|")((?:nvml|NVML)\w+)', Path(nvml.__file__).read_text())))
NAMES.remove("nvmlDeviceGetTemperatureV")  # it is asked only where the older call is gone


@pytest.fixture(params=["installed", "lowest"])
def binding(request):
    """The variables that select a binding."""
    if request.param == "installed":
        return {}
    if not FOLDER:
        pytest.skip(f"needs nvidia-ml-py {LOWEST} in the folder $LOWEST_NVML_BINDING")
    assert [one.version for one in distributions(path=[FOLDER])] == [LOWEST]
    return {"PYTHONPATH": FOLDER}


def test_the_binding_has_every_name_that_is_used(binding):
    code = f"import pynvml; print([name for name in {NAMES} if not hasattr(pynvml, name)])"
    assert subprocess.check_output([sys.executable, "-c", code], env=os.environ | binding, text=True) == "[]\n"
    assert "nvmlDeviceGetComputeRunningProcesses_v2" in NAMES


def test_the_binding_reads_cards_slices_and_several_processes(binding, tmp_path):
    env = os.environ | environment(tmp_path, [24564, 81559], [(1, 9984)]) | binding
    set_faults(tmp_path, "process-util")
    # A binding whose record of a process has the wrong size gets only the first one right.
    with training(env, "0", "--mib", "900", "--util", "7"), training(env, "0", "--mib", "600", "--util", "7"):
        (card, _, piece), sensors = ask(env, "(read(), source.sensors(0))")
    assert sorted((process.mem_mib, process.util) for process in card.processes) == [(600, 7), (900, 7)]
    assert (card.used_mib, piece.parent, piece.free_mib, sensors.temp_c) == (1500, 1, 9984, 41)
