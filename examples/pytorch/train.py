"""Train the model, and save a checkpoint after each epoch."""

import argparse
from pathlib import Path

import torch
from stripes import DEVICE, make_dataset, make_model
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, required=True)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--output-dir", type=Path, required=True)
args = parser.parse_args()

torch.manual_seed(args.seed)
loader = DataLoader(make_dataset(4096, seed=1), batch_size=64, shuffle=True)
model = make_model()
optimizer = torch.optim.Adam(model.parameters(), args.lr)
args.output_dir.mkdir(parents=True, exist_ok=True)

for epoch in range(1, args.epochs + 1):
    total_loss = 0.0
    for images, labels in loader:
        loss = cross_entropy(model(images.to(DEVICE)), labels.to(DEVICE))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total_loss += loss.item()
    print(f"epoch {epoch} on {DEVICE}: loss {total_loss / len(loader):.4f}")

    # Saved under another name first, so that a job that is stopped leaves no half-written checkpoint.
    partial = args.output_dir / "last.partial"
    torch.save({"model": model.state_dict(), "lr": args.lr, "epoch": epoch}, partial)
    partial.replace(args.output_dir / "last.pt")
