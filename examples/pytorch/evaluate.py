"""Score a checkpoint on images that it was not trained on, and write metrics.json beside it."""

import argparse
import json
from pathlib import Path

import torch
from stripes import DEVICE, make_dataset, make_model
from torch.nn.functional import cross_entropy

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--checkpoint", type=Path, required=True)
args = parser.parse_args()

checkpoint = torch.load(args.checkpoint, map_location=DEVICE)
model = make_model().eval()
model.load_state_dict(checkpoint["model"])
images, labels = (tensor.to(DEVICE) for tensor in make_dataset(1024, seed=2).tensors)
with torch.no_grad():
    logits = model(images)

metrics = {
    "lr": checkpoint["lr"],
    "epoch": checkpoint["epoch"],
    "loss": cross_entropy(logits, labels).item(),
    "accuracy": (logits.argmax(1) == labels).float().mean().item(),
}
args.checkpoint.with_name("metrics.json").write_text(json.dumps(metrics))
print(f"lr {metrics['lr']}: accuracy {metrics['accuracy']:.1%}")
