"""Rank the evaluated checkpoints under a folder, and write the ranking there as results.csv."""

import argparse
import csv
import json
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
args = parser.parse_args()

rows = [json.loads(path.read_text()) for path in sorted(args.folder.glob("*/metrics.json"))]
if not rows:
    parser.error(f"there is no metrics.json under {args.folder}. Run evaluate.py first.")
rows.sort(key=lambda row: -row["accuracy"])

with open(args.folder / "results.csv", "w", newline="") as file:
    writer = csv.DictWriter(file, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
print(f"Best of {len(rows)}: lr {rows[0]['lr']}, with accuracy {rows[0]['accuracy']:.1%}. See {file.name}.")
