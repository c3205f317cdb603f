"""Makes the rounds of a sweep overlap in a chosen way, so that no test depends on timing.

The signals lie outside the project, where no use of a file counts. A round that runs again waits for nobody.
"""

import os
import time
from contextlib import contextmanager
from pathlib import Path

SEEDS = (1, 2, 3)


def _say(step, seed):
    Path(os.environ["SIGNALS"], f"{step}{seed}").touch()


def _hear(step, seeds):
    is_first_attempt = os.environ.get("GPUQUEUE_ATTEMPT") == "1"
    while is_first_attempt and not all(Path(os.environ["SIGNALS"], f"{step}{seed}").exists() for seed in seeds):
        time.sleep(0.02)


def meet(step, seed):
    """Wait until every round has come to this step."""
    _say(step, seed)
    _hear(step, SEEDS)


def wait_for_turn(step, seed):
    """Wait until the later rounds have passed this step. That order is the furthest from bash's."""
    _hear(step, [other for other in SEEDS if other > seed])


def end_turn(step, seed):
    _say(step, seed)


@contextmanager
def turn(step, seed):
    wait_for_turn(step, seed)
    yield
    end_turn(step, seed)


def wait_for_next_second():
    began = int(time.time())
    while int(time.time()) == began:
        time.sleep(0.02)
