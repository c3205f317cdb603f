"""Offers `hydra/launcher=gpuqueue`. Hydra finds plugins only in this namespace, and only classes defined in it."""

from hydra.core.config_store import ConfigStore

from gpuqueue.integrations import hydra_launcher


class GpuqueueLauncher(hydra_launcher.HydraLauncher):
    """Runs each run of a multirun as a job."""


ConfigStore.instance().store(
    group="hydra/launcher",
    name="gpuqueue",
    node={"_target_": f"{__name__}.GpuqueueLauncher"} | dict.fromkeys(hydra_launcher.LAUNCHER_OPTIONS),
    provider="gpuqueue",
)
