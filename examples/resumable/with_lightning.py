"""A Lightning run that saves when it is warned, and goes on from there. Its argument is the number of epochs.

It stops between epochs, since Lightning cannot take a plain DataLoader up again in the middle of one.
"""

import signal
import sys
from pathlib import Path

import lightning
import torch

CHECKPOINT = Path("last.ckpt")

warned = []
signal.signal(signal.SIGUSR1, lambda *_: warned.append(True))


class Autoencoder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Dropout(0.1), torch.nn.Linear(16, 8))

    def train_dataloader(self):
        torch.manual_seed(self.current_epoch)  # so the order does not depend on where an attempt began
        return torch.utils.data.DataLoader(data[torch.randperm(len(data))], batch_size=32)

    def training_step(self, batch, _):
        torch.manual_seed(self.global_step)  # nor does the dropout
        return (self.layers(batch) - batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


class StopWhenWarned(lightning.Callback):
    def on_train_epoch_end(self, trainer, _):
        print(f"step {trainer.global_step}: end of epoch {trainer.current_epoch}")
        trainer.should_stop |= trainer.strategy.reduce_boolean_decision(bool(warned), all=False)


torch.manual_seed(0)
data, model = torch.randn(128, 8), Autoencoder()
trainer = lightning.Trainer(
    max_epochs=int(sys.argv[1]),
    callbacks=[StopWhenWarned()],
    reload_dataloaders_every_n_epochs=1,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(model, ckpt_path=CHECKPOINT if CHECKPOINT.exists() else None)
if trainer.should_stop:
    trainer.save_checkpoint(CHECKPOINT)
    sys.exit("saved; the work is not done")

torch.save(model.state_dict(), "weights.pt")
