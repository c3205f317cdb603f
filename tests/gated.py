"""A job that runs until the test tells it how to end."""

import os

from tests.lab import alive, until

SCRIPT = """
exec 9<> "$1.gate"
echo "$1 begins"
echo "$$ $GPUQUEUE_ATTEMPT" >> "$1.starts.log"
read -r last_words <&9
echo "$1 ends"
eval "$last_words"
"""


class Gated:
    def __init__(self, lab, name="job"):
        self.lab, self.id = lab, None
        self.command = ["bash", "gated.sh", name]
        self._gate, self._starts = lab.work / f"{name}.gate", lab.work / f"{name}.starts.log"
        if not (script := lab.work / "gated.sh").exists():
            script.write_text(SCRIPT)
        os.mkfifo(self._gate)
        self._starts.touch()

    def submit(self, **options):
        self.id = self.lab.client.submit(self.command, **{"mem": "2G"} | options).id
        return self

    def started(self, times=1):
        until(lambda: len(self.attempts) >= times, what=f"{times} start(s) of {self.command[-1]}")
        return self

    def say(self, last_words):
        """Have it run a last line of bash."""
        self._gate.write_text(f"{last_words}\n")

    def end(self, last_words="exit 0"):
        """Have it run a last line of bash, and wait until it is gone."""
        pid = self.pid
        self.say(last_words)
        until(lambda: not alive(pid))

    def reaches(self, state):
        """The job, once it is in that state."""
        return until(lambda: (job := self.job).state == state and job, what=f"job {self.id} to be {state}")

    @property
    def attempts(self):
        """The number of each attempt that really began."""
        return [int(word) for word in self._starts.read_text().split()[1::2]]

    @property
    def pid(self):
        return int(self._starts.read_text().split()[-2])

    @property
    def job(self):
        return self.lab.client.job(self.id)
