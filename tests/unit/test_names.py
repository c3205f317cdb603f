"""One word stands for one thing, so that a search for a class finds only that class."""

import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCE_FOLDERS = ("gpuqueue", "worker", "dashboard", "hydra_plugins", "benchmarks")


def test_no_class_name_is_used_twice_even_with_a_leading_underscore():
    # gpuqueue/ has links to worker/ and dashboard/, so each file is known by its real path.
    paths = {path.resolve() for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*.py")}
    files_by_name = defaultdict(list)
    for path in paths:
        for name in re.findall(r"^ *class _*(\w+)[(:\[]", path.read_text(encoding="utf-8"), re.MULTILINE):
            files_by_name[name].append(str(path))
    assert "Client" in files_by_name
    assert {name: files for name, files in files_by_name.items() if len(files) > 1} == {}
