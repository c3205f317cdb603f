"""Other packages' `pynvml`, and bindings that lack a call."""

import os
import subprocess
import sys
from importlib.metadata import distribution

import pytest

from gpuqueue.devices import binding, nvml
from gpuqueue.errors import GpuqueueError
from tests.fake_nvml import environment
from tests.unit.devices.test_sources import ask

REAL = distribution(binding.PACKAGE).locate_file("pynvml.py").read_text()
OLD = "def nvmlInit(): pass\n"


def install(folder, package, text):
    (folder / f"{package}-1.dist-info").mkdir(parents=True)
    (folder / f"{package}-1.dist-info" / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
    (folder / "pynvml.py").write_text(text)
    return str(folder)


@pytest.mark.parametrize(("package", "text"), [("nvidia_ml_py3", OLD), ("nvidia_ml_py", "print 'Python 2'\n")])
def test_an_old_binding_that_is_first_on_the_path_is_passed_over(tmp_path, package, text):
    env = os.environ | environment(tmp_path, [24564]) | {"PYTHONPATH": install(tmp_path / "old", package, text)}
    assert ask(env, "source.read(0).total_mib") == 24564


def test_the_users_program_still_imports_its_own_pynvml(tmp_path):
    code = "import gpuqueue.devices.nvml, pynvml; print(pynvml.__file__)"
    env = os.environ | {"PYTHONPATH": install(tmp_path, "nvidia_ml_py3", OLD)}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True) == f"{tmp_path}/pynvml.py\n"


def test_a_binding_that_has_been_overwritten_is_an_error_with_the_cure(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [install(tmp_path, "nvidia_ml_py", OLD)])
    monkeypatch.setitem(sys.modules, binding.MODULE_NAME, None)
    monkeypatch.setattr(nvml, "pynvml", binding.load())
    with pytest.raises(GpuqueueError, match="force-reinstall nvidia-ml-py"):
        nvml.Nvml()


def test_a_binding_may_lack_any_call_but_the_needed_ones(tmp_path):
    spare = "[name for name in globals() if name.startswith(('nvmlDevice', 'nvmlSystem')) and name[-3:] != '_v3']"
    text = f"{REAL}\nfor name in set({spare}) - set({binding.NEEDED}): del globals()[name]\n"
    env = (
        os.environ
        | environment(tmp_path, [24564] * 2)
        | {"PYTHONPATH": install(tmp_path / "new", "nvidia_ml_py", text)}
    )
    gpu, sensors = ask(env, "(source.read(0), source.sensors(0))")
    assert (gpu.problem, gpu.free_mib, gpu.util, sensors.temp_c) == (None, 24114, None, None)
