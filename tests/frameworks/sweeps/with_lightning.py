"""Trains with Lightning, and scores the best checkpoint."""

import argparse

import lightning
import pace
import shared
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int)
parser.add_argument("--logger", choices=["default", "csv"], default="default")
parser.add_argument("--one-checkpoint", action="store_true", help="every run saves to checkpoints/best.ckpt")
args = parser.parse_args()


class Model(lightning.LightningModule):
    def __init__(self, seed):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(8, 8)

    def loss(self, batch):
        return torch.nn.functional.mse_loss(self.layer(batch), batch)

    def on_train_start(self):
        pace.end_turn("version", args.seed)
        pace.meet("training", args.seed)

    def training_step(self, batch):
        self.log("train_loss", loss := self.loss(batch))
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self.loss(batch))

    def test_step(self, batch):
        self.log("test_loss", self.loss(batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


lightning.seed_everything(args.seed)
loader = torch.utils.data.DataLoader(shared.load_data(args.seed) / 255, batch_size=16)
place = {"dirpath": "checkpoints", "filename": "best", "enable_version_counter": False} if args.one_checkpoint else {}
pace.wait_for_turn("version", args.seed)
trainer = lightning.Trainer(
    accelerator="cpu",
    max_epochs=3,
    log_every_n_steps=1,
    logger=CSVLogger(".") if args.logger == "csv" else True,
    callbacks=[ModelCheckpoint(monitor="val_loss", **place)],
    enable_progress_bar=False,
)
trainer.fit(Model(args.seed), loader, loader)
pace.meet("fitted", args.seed)
(scores,) = trainer.test(dataloaders=loader, ckpt_path="best")
shared.add_result(args.seed, scores["test_loss"])
