"""The task and the model: tell which way the stripes in a noisy image run."""

import math

import torch
from torch import nn
from torch.utils.data import TensorDataset

CLASSES = 8
PIXELS = 16
NOISE = 2.0
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")

# The model is tiny. With more threads, trainings that run side by side would only fight for the cores.
torch.set_num_threads(1)


def make_dataset(size: int, seed: int) -> TensorDataset:
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(CLASSES, (size,), generator=generator)
    angle = (labels * math.pi / CLASSES).view(-1, 1, 1, 1)
    phase = 2 * math.pi * torch.rand(size, 1, 1, 1, generator=generator)
    y, x = torch.meshgrid(torch.arange(PIXELS), torch.arange(PIXELS), indexing="ij")
    images = torch.sin(x * angle.cos() + y * angle.sin() + phase)
    return TensorDataset(images + NOISE * torch.randn(images.shape, generator=generator), labels)


def make_model() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 5, stride=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, CLASSES),
    ).to(DEVICE)
