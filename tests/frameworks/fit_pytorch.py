"""A PyTorch program with DataLoader workers. It trains until TERM, and then saves `last.pt` and exits with 0.

Its argument says where it saves: `in-handler`, or `after-epoch`, where the handler only sets a flag.
"""

import signal
import sys
from pathlib import Path

import torch

torch.set_num_threads(1)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
loader = torch.utils.data.DataLoader(torch.rand(512, 4), batch_size=8, num_workers=2, persistent_workers=True)
steps, stopping = 0, False


def save_and_exit():
    print("saving", flush=True)  # this fails if the pipe's reader has gone
    torch.save({"model": model.state_dict(), "steps": steps}, "last.partial")
    Path("last.partial").replace("last.pt")
    print("saved", flush=True)
    sys.exit(0)


def on_term(*_):
    global stopping
    stopping = True
    if sys.argv[1] == "in-handler":
        save_and_exit()


signal.signal(signal.SIGTERM, on_term)
while not stopping:
    for batch in loader:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        steps += 1
    Path("training").touch()
save_and_exit()
