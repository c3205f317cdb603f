"""`gpuqueue top` on a terminal."""

import os
import re
import select
import termios

import pytest

from tests.lab import until

HOME = "\x1b[1H"


class Terminal:
    def __init__(self, lab):
        self.ours, self.theirs = os.openpty()
        self.resize(100, 30)
        self.output = b""
        self.process = lab.start("top", stdin=self.theirs, stdout=self.theirs, stderr=self.theirs)

    def resize(self, width, height):
        termios.tcsetwinsize(self.theirs, (height, width))

    def read(self):
        while select.select([self.ours], [], [], 0)[0]:
            self.output += os.read(self.ours, 1 << 16)
        return self.output.decode(errors="replace")

    def rows(self):
        """Of the last frame."""
        frame = re.sub(r"\x1b\[[\d;]*[mK]", "", self.read().rpartition(HOME)[2])
        return re.split(r"\x1b\[\d+H", frame)

    def shows(self, text):
        return any(text in row for row in self.rows())


@pytest.fixture
def terminal(lab):
    terminal = Terminal(lab)
    yield terminal
    os.close(terminal.ours)
    os.close(terminal.theirs)


def test_top_fills_the_terminal_follows_the_queue_and_outlasts_a_resize_and_redis(lab, terminal):
    until(lambda: terminal.shows("No worker yet") and len(terminal.rows()) == 30)
    lab.client.submit_script("for s in $(seq 60); do python train.py --seed $s; done", mem="40G")
    lab.add("a", "24G")
    runs = lab.client.submit(["python", "train.py", "--seconds", "600"], name="\x1b]0;late\a").id
    until(lambda: terminal.shows("1 running, 60 queued"))
    until(lambda: "".join(terminal.rows()[4:5]).split()[:2] == [str(runs), "running"])
    assert "\x1b]" not in terminal.read()

    terminal.resize(50, 12)
    until(lambda: len(rows := terminal.rows()) == 12 and max(map(len, rows)) <= 50)
    terminal.resize(100, 12)
    os.write(terminal.ours, b" " * 20)
    until(lambda: terminal.shows("seed=60") and not terminal.shows("NODE"))

    lab.kill_redis()
    until(lambda: terminal.shows("cannot reach Redis") and terminal.shows("seed=60"))
    lab.start_redis()
    until(lambda: terminal.shows("q quits"))


@pytest.mark.parametrize(
    ("stop", "status"), [(lambda t: os.write(t.ours, b"q"), 0), (lambda t: t.process.terminate(), 143)]
)
def test_top_gives_the_terminal_back_however_it_ends(terminal, stop, status):
    until(lambda: terminal.shows("q quits"))
    stop(terminal)
    until(lambda: terminal.read().endswith("\x1b[?1049l"))
    assert terminal.process.wait() == status
    assert termios.tcgetattr(terminal.theirs)[3] & termios.ECHO


def test_without_a_terminal_top_prints_what_ls_does(lab):
    lab.client.submit(["python", "train.py"])
    assert lab.run("top").stdout == lab.run("ls").stdout
    assert "is not a state" in lab.run("top", "--state", "nice", code=2).stderr
