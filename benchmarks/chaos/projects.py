"""A script whose rounds use files, in a folder of its own, so that the queue has not yet learnt that they conflict."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.lab import TRAIN, Lab

# rounds.py has what each does.
CHAIN, BEST_MODEL, COUNTER = "chain", "best_model", "counter"
SHARED_TABLE, SWEEP, SKIP_IF_EXISTS = "shared_table", "sweep", "skip_if_exists"
SCRIPTS = (CHAIN, BEST_MODEL, COUNTER, SHARED_TABLE, SWEEP, SKIP_IF_EXISTS)
PROGRAMS = (Path(__file__).with_name("rounds.py"), Path(__file__).with_name("job.py"), TRAIN)
RECEIPTS, UNDONE = "receipts", ".gpuqueue/undone"
NOT_RESULTS = (RECEIPTS, ".gpuqueue", "__pycache__")
ROUND_MIB = 3000


@dataclass
class Project:
    folder: Path
    script: str
    seconds: Sequence[float]  # that each round trains
    batch: int = 0
    ids: Sequence[int] = ()

    @property
    def text(self) -> str:
        flags = f"--script {self.script} --round $n --mib {ROUND_MIB} --seconds ${{seconds[n - 1]}}"
        return (
            f"seconds=({' '.join(map(str, self.seconds))})\n"
            f"for n in $(seq {len(self.seconds)}); do python -S rounds.py {flags}; done\n"
        )

    def fill(self, folder: Path) -> None:
        """Put the programs in a folder, with the files that are there before the script runs."""
        (folder / RECEIPTS).mkdir(parents=True)
        for program in PROGRAMS:
            shutil.copy(program, folder)
        (folder / "count.txt").write_text("7")
        for n in range(1, len(self.seconds) + 1):
            (folder / f"history{n}.csv").write_text("last week\n")

    def submit(self, lab: Lab, **options: object) -> None:
        self.fill(self.folder)
        jobs = lab.client.submit_script(self.text, cwd=self.folder, env=lab.env, mem=f"{ROUND_MIB}M", **options)
        self.batch, self.ids = jobs[0].batch, [job.id for job in jobs]

    def results_of_bash(self) -> dict[str, str]:
        """Run the script with bash alone, in another folder."""
        with tempfile.TemporaryDirectory() as folder:
            self.fill(Path(folder))
            subprocess.run(["bash", "-ec", self.text], cwd=folder, env={"PATH": os.environ["PATH"]}, check=True)
            return results_in(Path(folder))


def results_in(folder: Path) -> dict[str, str]:
    """Return the text of each file, by its path. A table's rows are sorted, since appends may come in any order."""
    found = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if path.is_file() and name.parts[0] not in NOT_RESULTS:
            lines = path.read_text().splitlines(keepends=True)
            found[str(name)] = "".join(sorted(lines) if path.suffix == ".csv" else lines)
    return found
