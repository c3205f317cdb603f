"""Adds up the ranks of all processes, plus one each, in the way that its first argument names."""

import sys

import torch
import torch.distributed as dist


def report():
    total = torch.tensor([dist.get_rank() + 1])
    dist.all_reduce(total)
    print(f"sum {total.item()} of {dist.get_world_size()}")


if sys.argv[1] == "lightning":
    import lightning

    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch, _):
            report()
            return self.layer(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", strategy="ddp", num_nodes=2, max_steps=1, **quiet)
    trainer.fit(Regression(), torch.utils.data.DataLoader(torch.rand(64, 4), batch_size=8))
elif sys.argv[1] == "accelerate":
    import accelerate

    accelerate.Accelerator(cpu=True)
    report()
else:
    dist.init_process_group("gloo")
    report()
dist.barrier()
dist.destroy_process_group()
