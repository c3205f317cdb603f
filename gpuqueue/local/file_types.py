"""Which files count as code or configuration, and not as data."""

import os
import re

CODE_SUFFIXES = (".py", ".sh", ".bash", ".R", ".jl", ".lua", ".js", ".pl")
CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".json5", ".jsonnet", ".toml", ".gin", ".ini", ".cfg", ".conf")
SOURCED_SUFFIXES = ("", ".env", ".rc", ".inc", ".zsh")  # such a file is code if it is run or sourced
CONFIG_WORD = re.compile(r"conf|cfg|param|setting|args|deepspeed|^--?c$", re.IGNORECASE)
DATA_WORD = re.compile(r"data|result|metric|pred|score", re.IGNORECASE)
RESULT_WORD = re.compile(r"result|metric|score|leaderboard|summary|history", re.IGNORECASE)
# Jobs leave copies of code and configs in these folders, so what git does not track there is never code.
OUTPUT_FOLDERS = ("outputs", "output", "multirun", "runs", "results", "logs", "lightning_logs", "wandb", "mlruns")
INSTALL_FOLDERS = (".venv", "venv", "site-packages", "conda-meta", "node_modules", "__pycache__", ".ipynb_checkpoints")
CACHE_TAG = "CACHEDIR.TAG"
ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta", CACHE_TAG)  # nothing in a folder that holds one is a project's code


def may_be_frozen(path: str) -> bool:
    """Return whether a file of this name can be in a snapshot."""
    return os.path.splitext(path)[1] in CODE_SUFFIXES + CONFIG_SUFFIXES + SOURCED_SUFFIXES
