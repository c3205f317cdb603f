"""Makes a job's Python run the code and config files of its snapshot.

Each snapshot holds a copy of this file as `sitecustomize.py`, which Python imports at start-up from PYTHONPATH. So it
runs in the job's own Python, of version 3.7 or later, and imports as little as it can.
"""

from __future__ import annotations

import atexit
import os
import sys
from importlib.machinery import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any

TREE, HOOK, CHECKOUT = "tree", "python", "checkout"  # a snapshot's files, this hook, and a link to the live files
IN_PYTHON = "GPUQUEUE_SNAPSHOT_IN_PYTHON"  # set for all that a job's Python starts

# A copy of gpuqueue.local.file_types, which a job cannot import.
CODE_SUFFIXES = (".py", ".sh", ".bash", ".R", ".jl", ".lua", ".js", ".pl")
CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".json5", ".jsonnet", ".toml", ".gin", ".ini", ".cfg", ".conf")
# A flag with one of these words does not name a file to read.
NO_INPUT_WORDS = {"o", "out", "output", "outfile", "save", "dest", "dst", "dump", "export", "write", "name", "cn"}
# Hydra's folders. It takes a relative --config-path from beside the program, which is in the snapshot already.
FOLDER_FLAGS, ABSOLUTE_FOLDER_FLAGS = ("--config-dir", "-cd"), ("--config-path", "-cp")


class Copies:
    """Finds a snapshot's copies of live paths."""

    def __init__(self, checkout: str, tree: str) -> None:
        self.checkout, self.tree = os.path.realpath(checkout), os.path.realpath(tree)

    def of(self, path: str) -> str | None:
        """Return the copy of a file or folder, or None if it is outside the checkout or is only linked."""
        real = os.path.realpath(path)
        if not (real + "/").startswith(self.checkout + "/"):
            return None
        copy = self.tree + real[len(self.checkout) :]
        return copy if os.path.exists(copy) and os.path.realpath(copy) == copy else None

    def point(self, words: Sequence[str], cwd: str, suffixes: tuple[str, ...]) -> list[str]:
        """Return a command's words, with each that names a copied file of these kinds replaced by the copy."""
        pointed = []
        for before, word in zip(["", *words], words):  # noqa: B905
            flag, equals, value = (
                word.partition("=") if "=" in word else (before if before[:1] == "-" else "", "", word)
            )
            if NO_INPUT_WORDS.isdisjoint(flag.lower().replace("_", "-").replace(".", "-").split("-")):
                value = ",".join(self._point(part, flag, cwd, suffixes) for part in value.split(","))
            pointed.append(flag + equals + value if equals else value)
        return pointed

    def _point(self, value: str, flag: str, cwd: str, suffixes: tuple[str, ...]) -> str:
        path, colon, variant = value.partition(":")  # as in configs.py:large
        is_folder = flag in FOLDER_FLAGS or (flag in ABSOLUTE_FOLDER_FLAGS and os.path.isabs(path))
        copy = self.of(os.path.join(cwd, path)) if is_folder or path.endswith(suffixes) else None
        return copy + colon + variant if copy else value


class CopyFinder:
    """Wraps the import finder of an editable install, which knows only the live files."""

    def __init__(self, finder: Any, copies: Copies) -> None:
        self._finder, self._copies = finder, copies

    def __getattr__(self, name: str) -> Any:
        return getattr(self._finder, name)

    def find_spec(self, name: str, *arguments: Any, **named: Any) -> ModuleSpec | None:
        from importlib.util import spec_from_file_location

        spec = self._finder.find_spec(name, *arguments, **named)
        copy = spec and spec.has_location and self._copies.of(spec.origin)
        return spec_from_file_location(name, copy) if copy else spec


def _restart_on_copies(copies: Copies) -> None:
    """Start this Python again if its words name live files. It is too late to change which script it opens."""
    if os.path.realpath("/proc/self/exe") != os.path.realpath(sys.executable):
        return  # it is embedded in another program
    with open("/proc/self/cmdline", "rb") as file:
        words = os.fsdecode(file.read()).split("\0")[1:-1]
    # A program that starts another may have just written the config file that it passes on.
    suffixes = CODE_SUFFIXES if IN_PYTHON in os.environ else CODE_SUFFIXES + CONFIG_SUFFIXES
    os.environ[IN_PYTHON] = "1"
    pointed = copies.point(words, "", suffixes)
    if pointed != words:
        os.execv(sys.executable, [sys.executable, *pointed])


def _import_from_copies(copies: Copies) -> None:
    """Have a folder of the checkout stand for its copy, however and whenever it gets on the import path."""

    def finder_for(folder: str) -> Any:
        for hook in usual_hooks:
            try:
                finder = hook(copies.of(folder) or folder)
            except ImportError:
                continue
            # A strict editable install is a folder of links to the live files.
            return CopyFinder(finder, copies) if "/__editable__." in folder else finder
        raise ImportError(folder)

    usual_hooks = list(sys.path_hooks)
    sys.path_hooks.insert(0, finder_for)
    sys.path_importer_cache.clear()
    sys.meta_path[:] = [
        CopyFinder(finder, copies) if "editable" in finder.__module__ else finder for finder in sys.meta_path
    ]


def _report_outputs_at_exit(copies: Copies) -> None:
    """Say at exit what the program wrote beside its own file, since nobody would look for that inside `.git`."""

    def entries() -> set[str]:
        paths = {f"{folder}/{name}" for folder in folders if os.path.isdir(folder) for name in os.listdir(folder)}
        return {path for path in paths if not os.path.islink(path) and not path.endswith("/__pycache__")}

    def report() -> None:
        new = sorted(entries() - before)
        if new and not hasattr(sys, "last_value"):  # an exception stays the last line
            print(f"[gpuqueue: written inside the snapshot, not the checkout: {', '.join(new[:3])}]", file=sys.stderr)

    script = getattr(sys, "argv", [""])[0]
    folders = {copies.tree, os.path.dirname(script) if script.startswith(copies.tree) else copies.tree}
    before = entries()
    atexit.register(report)


def _run_hidden_sitecustomize() -> None:
    """Run the module of this name that Python would have found without the snapshot."""
    spec = PathFinder.find_spec(__name__, [folder for folder in sys.path if folder != os.path.dirname(__file__)])
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


def _install() -> None:
    snapshot = os.path.dirname(os.path.dirname(__file__))
    try:
        copies = Copies(os.path.join(snapshot, CHECKOUT), os.path.join(snapshot, TREE))
        _restart_on_copies(copies)
        _import_from_copies(copies)
        _report_outputs_at_exit(copies)
    except Exception as error:  # Python would only warn, and go on to run the live code
        print(f"gpuqueue: cannot use the snapshot {snapshot}: {error!r}", file=sys.stderr, flush=True)
        os._exit(1)
    _run_hidden_sitecustomize()


if __name__ == "sitecustomize":
    _install()
