"""Saves a model in the folder that Hydra names by the date and time."""

import logging
import sys

import hydra
import pace
import shared
import torch
from hydra.core.hydra_config import HydraConfig


@hydra.main(config_path=".", config_name="config", version_base=None)
def main(config):
    pace.end_turn("folder", config.seed)
    torch.manual_seed(config.seed)
    rows, model = shared.load_data(config.seed) / 255, torch.nn.Linear(8, config.width)
    logging.info("training with seed %d", config.seed)
    torch.save(model.state_dict(), f"{HydraConfig.get().runtime.output_dir}/model.pt")
    shared.add_result(config.seed, model(rows).mean().item())


# Rounds that start in the same second really do share a folder, and have to run again.
pace.wait_for_turn("folder", int(sys.argv[-1].removeprefix("seed=")))
pace.wait_for_next_second()
main()
