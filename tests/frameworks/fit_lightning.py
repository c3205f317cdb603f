"""A Lightning program with no signal handling of its own. It trains until the file `enough` exists."""

from pathlib import Path

import lightning
import torch


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch, _):
        Path("training").touch()
        self.trainer.should_stop = Path("enough").exists()
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


torch.set_num_threads(1)
trainer = lightning.Trainer(
    accelerator="cpu", max_epochs=-1, logger=False, enable_checkpointing=False, enable_progress_bar=False
)
trainer.fit(Regression(), torch.utils.data.DataLoader(torch.rand(64, 4), batch_size=8))
trainer.save_checkpoint("final.ckpt")
