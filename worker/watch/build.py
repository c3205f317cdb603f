"""Compiles the library. The package's build runs this file too, so it imports only the standard library."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

HERE = Path(__file__).parent
SOURCES = sorted((HERE / "library").glob("*.[ch]"))
FLAGS = (
    *("-std=gnu11", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-Bsymbolic,-z,now"),
    # glibc declares that paths are never NULL, but programs do pass that, to learn whether the kernel has a call.
    "-fno-delete-null-pointer-checks",
    "-fno-builtin",  # or the compiler could turn a wrapper's own code into a call of that wrapper
)


class BuildError(Exception):
    """No compiler could build the library."""


def built_name() -> str:
    """Return the name of the library's file. It changes with the source, so that a stale build is never taken."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in SOURCES))
    return f"library.{digest.hexdigest()[:12]}.so"  # with this dot, no tool takes it for a Python module


def _compilers() -> list[tuple[list[str], list[str]]]:
    """Return the compilers to try, each with the flags that follow the source files."""
    own = shlex.split(os.environ.get("CC") or "cc")
    zig = [sys.executable, "-m", "ziglang", "cc", "-target", f"{platform.machine()}-linux-gnu.2.17"]
    # Before glibc 2.34, dlsym is in libdl.
    return [(own, ["-Wl,--no-as-needed", "-l:libdl.so.2"])] * bool(shutil.which(own[0])) + [(zig, ["-ldl"])]


def build(target: Path, more_flags: Sequence[str] = ()) -> None:
    """Write the library to `target`, whole or not at all."""
    draft, errors = target.with_name(f".{os.getpid()}.{target.name}"), []
    files = [str(path) for path in SOURCES if path.suffix == ".c"]
    for compiler, libraries in _compilers():
        words = [*compiler, *FLAGS, *more_flags, "-o", str(draft), *files, *libraries]
        done = subprocess.run(words, capture_output=True, text=True, errors="replace")
        if done.returncode == 0:
            draft.replace(target)
            return
        errors.append(done.stderr.strip())
    raise BuildError("\n".join(errors))


def build_in(folder: Path) -> Path:
    """Make sure that the folder has a build of today's source, and no other. Return its path."""
    target = folder / built_name()
    if not target.exists():
        build(target)
    for stale in set(folder.glob("library.*.so")) - {target}:
        stale.unlink(missing_ok=True)
    return target


if __name__ == "__main__":
    build_in(HERE)
