"""Keeps the end of a job's output as a terminal would leave it, so a progress bar is one line."""

import re

CURSOR_MOVES = re.compile(rb"(\r*\n|\r+|\x1b\[\d{0,4}A)")
UNFINISHED_MOVE = re.compile(rb"(?:\r|\x1b(?:\[\d{0,4})?)\Z")
ONLY_ESCAPES = re.compile(rb"(?:\x1b\[[0-9;?]*[A-Za-z]|\x08)*")


class LastLines:
    """Takes output piece by piece. Lines that were never drawn over stay exactly as they were written."""

    def __init__(self) -> None:
        self._lines, self._row = [bytearray()], 0
        self._ends: dict[int, bytes] = {}  # line endings other than a plain newline, by row
        self._draws_over = False  # whether the next text replaces its line
        self._pending = b""
        self.moved_up = False  # if so, the output had more newlines than it has lines

    def __len__(self) -> int:
        return len(self._lines) - (not self._lines[-1])

    def feed(self, data: bytes) -> None:
        data = self._pending + data
        unfinished = UNFINISHED_MOVE.search(data, max(0, len(data) - 8))
        self._pending = unfinished[0] if unfinished else b""
        for number, part in enumerate(CURSOR_MOVES.split(data.removesuffix(self._pending))):
            if number % 2:
                self._move(part)
            elif self._draws_over and not ONLY_ESCAPES.fullmatch(part):
                self._lines[self._row][:], self._draws_over = part, False
            elif not self._draws_over:
                self._lines[self._row] += part

    def _move(self, move: bytes) -> None:
        self._draws_over = True
        if move.endswith(b"A"):
            self._row, self.moved_up = max(0, self._row - int(move[2:-1] or 1)), True
        elif move.endswith(b"\n"):
            if move != b"\n":
                self._ends[self._row] = move
            self._row += 1
            if self._row == len(self._lines):
                self._lines.append(bytearray())
                self._draws_over = False

    def last(self, count: int) -> bytes:
        """Return the last lines, and leave the cursor where the job left it so that later output fits on."""
        first, final = max(0, len(self) - count), len(self._lines) - 1
        text = b"".join(self._lines[row] + self._ends.get(row, b"\n") for row in range(first, final))
        text += self._lines[final] if count else b""
        up = final - max(first, self._row)
        return text + (b"\x1b[%dA" % up if up > 0 else b"") + b"\r" * self._draws_over + self._pending
