"""What the planner keeps of each bash process that evaluates a script."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass
class BashProcess:
    """What belongs to one bash process."""

    hints: Mapping[str, Any] = field(default_factory=dict)
    prelude: list[str] = field(default_factory=list)  # its `ulimit` and `umask` lines, and late activations
    functions: dict[str, str] = field(default_factory=dict)
    of_slurm: dict[str, str] = field(default_factory=dict)  # its variables, if it is or is called by a Slurm script
    text: str = ""
    said: str = ""  # its last message, which may say why it stops
    has_ended: bool = False
    has_exited: bool = False
