"""Takes the README's picture of the dashboard: `python -m tests.screenshot [FILE]`, from the repository's root.

The workers, jobs and page are real; the GPUs are simulated.
"""

import os
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.browser import launch
from tests.e2e.test_dashboard import Dashboard
from tests.lab import Lab, until

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "dashboard.png"
NODES = {"gpu1": "24G,24G", "gpu2": "48G,48G", "gpu3": "12G,12G"}
TRAIN = "python train.py --mib {mib} --util {util} --seconds {seconds}"
# name: (the words that differ between its jobs, MiB, per cent of compute, seconds, options)
BATCHES = {
    "baseline": ([f"--fold {n}" for n in range(3)], 3000, 30, 2, "--mem 4G"),
    "finetune": ([f"--rank {n}" for n in (8, 16, 32)], 31000, 85, 600, "--mem 36G --time-limit 8h"),
    "resnet": ([f"--lr {n}" for n in (0.1, 0.03, 0.01, 0.003, 0.001)], 6500, 28, 600, "--mem 8G"),
}


def fill(lab):
    for name, sizes in NODES.items():
        lab.add(name, sizes)
    lab.outsider("gpu3", 1, 4500, util=35)
    for name, (variants, mib, util, seconds, options) in BATCHES.items():
        command = TRAIN.format(mib=mib, util=util, seconds=seconds)
        (lab.work / f"{name}.sh").write_text("".join(f"{command} {words}\n" for words in variants))
        queued = lab.json("submit", "-f", f"{name}.sh", "--name", name, *options.split())["jobs"]
        if seconds < 60:
            lab.client.wait([job["id"] for job in queued])
    until(lambda: sum(bool(job.used_mib and job.util) for job in lab.client.jobs(state="running")) >= 7, 90)


def main(path=PICTURE):
    with Lab() as lab, sync_playwright() as playwright:
        os.environ |= lab.env
        os.chdir(lab.work)
        lab.start_redis()
        fill(lab)
        web = Dashboard(lab)
        page = launch(playwright).new_page(viewport={"width": 1360, "height": 1250})
        page.goto(f"{web.origin}/?token={web.token}")
        for part in (".gpu", "tbody tr", "[data-batch]"):
            expect(page.locator(part).first).to_be_visible(timeout=30_000)
        page.screenshot(path=path)


if __name__ == "__main__":
    main(*(Path(word).absolute() for word in sys.argv[1:]))
