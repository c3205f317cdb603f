"""Copies of what releases have stored. They are never edited; a format gets its copy when it is released."""

import json
from pathlib import Path

from gpuqueue import config

FROZEN = Path(__file__).parent / "integration" / "frozen"


def restore(lab, name):
    frozen = json.loads((FROZEN / name).read_text().replace("@USER@", config.user_name()))
    for key, (command, *values) in frozen["redis"].items():
        lab.redis.execute_command(command, key, *(value.encode("latin-1") for value in values))
    for path, text in frozen["state"].items():
        config.write_private(lab.state("a") / path, text.encode("latin-1"))
