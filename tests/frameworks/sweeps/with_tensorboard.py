"""Writes scalars to the folder that TensorBoard's writer names by the time and the host."""

import argparse

import pace
import shared
import torch
from torch.utils.tensorboard import SummaryWriter

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int)
seed = parser.parse_args().seed

torch.manual_seed(seed)
rows, model = shared.load_data(seed) / 255, torch.nn.Linear(8, 8)
with pace.turn("folder", seed):
    pace.wait_for_next_second()
    writer = SummaryWriter()
pace.meet("training", seed)
for step, row in enumerate(rows):
    writer.add_scalar("loss", loss := model(row).square().mean().item(), step)
writer.add_hparams({"seed": seed}, {"final_loss": loss})
writer.close()
shared.add_result(seed, loss)
