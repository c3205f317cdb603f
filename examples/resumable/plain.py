"""A plain PyTorch run that saves when it is warned, and goes on from there. Its argument is the number of steps."""

import signal
import sys
from pathlib import Path

import torch

STEPS, BATCH = int(sys.argv[1]), 32
CHECKPOINT, DRAFT = Path("last.pt"), Path("last.draft")

warned = []
signal.signal(signal.SIGUSR1, lambda *_: warned.append(True))

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
data = torch.randn(1024, 8, device=device)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Dropout(0.1), torch.nn.Linear(16, 8)).to(device)
optimizer = torch.optim.AdamW(model.parameters())

done = 0
if CHECKPOINT.exists():
    saved = torch.load(CHECKPOINT)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    done = saved["step"]

for step in range(done + 1, STEPS + 1):
    torch.manual_seed(step)  # so the batches and the dropout do not depend on where an attempt began
    batch = data[torch.randint(len(data), (BATCH,))]
    loss = (model(batch) - batch).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.4f}")
    if (stopping := bool(warned)) or step % 1000 == 0:
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, DRAFT)
        DRAFT.replace(CHECKPOINT)  # a save that is cut short leaves the last one whole
    if stopping:
        sys.exit("saved; the work is not done")

torch.save(model.state_dict(), "weights.pt")
