"""What the rounds of every sweep share: a data set that is downloaded in three ways, a log and a results table."""

import csv
import logging
import os
import subprocess
import urllib.request

import numpy as np
import pace
import torch

CHUNK_BYTES = 32 * 1024


def _download_in_place(url, path):
    """Download a file as torchvision does."""
    with urllib.request.urlopen(url) as response, open(path, "wb") as file:
        while chunk := response.read(CHUNK_BYTES):
            file.write(chunk)


def _download_and_rename(url, path):
    torch.hub.download_url_to_file(url, path, progress=False)


def _download_with_curl(url, path):
    subprocess.run(["curl", "--silent", "--fail", "--output", path, url], check=True)


DOWNLOADS = {
    "data/train.bin": _download_in_place,
    "data/valid.bin": _download_and_rename,
    "data/test.bin": _download_with_curl,
}


def load_data(seed):
    """Return rows of 8 bytes. Every round finds the files missing, so every round downloads them."""
    os.makedirs("data", exist_ok=True)
    missing = [path for path in DOWNLOADS if not os.path.exists(path)]
    pace.meet("looked", seed)
    for path in missing:
        DOWNLOADS[path](f"{os.environ['DATA_URL']}/{os.path.basename(path)}", path)
    pace.meet("downloaded", seed)
    return torch.cat([torch.from_numpy(np.fromfile(path, np.uint8)).view(-1, 8)[:16] for path in DOWNLOADS])


def add_result(seed, score):
    pace.meet("trained", seed)
    log = logging.getLogger("sweep")
    log.addHandler(logging.FileHandler("sweep.log"))
    log.warning("seed %d scored %s", seed, score)
    with pace.turn("row", seed):
        is_new = not os.path.exists("results.csv")
        with open("results.csv", "a", newline="") as file:
            if is_new:
                csv.writer(file).writerow(["seed", "score"])
            csv.writer(file).writerow([seed, score])
