"""Prints the runs in a folder, with the lowest loss first."""

import json
import sys
from pathlib import Path

runs = [json.loads(path.read_text()) for path in Path(sys.argv[1]).glob("*.json")]
for run in sorted(runs, key=lambda run: run["loss"]):
    print(f"lr {run['lr']:<5} seed {run['seed']}  loss {run['loss']:.1e}")
