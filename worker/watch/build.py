"""Compiles the library. setup.py loads this file too, so it imports only the standard library."""

import hashlib
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).parent
SOURCES = sorted((HERE / "library").glob("*.[ch]"))
FLAGS = (
    *("-std=gnu11", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-Bsymbolic,-z,now"),
    # glibc declares that paths are never NULL, but programs do pass that, to learn whether the kernel has a call.
    "-fno-delete-null-pointer-checks",
    "-fno-builtin",  # or the compiler could turn a wrapper's own code into a call of that wrapper
)
SYSTEM_LIBRARIES = ["-Wl,--no-as-needed", "-l:libdl.so.2"]  # before glibc 2.34, dlsym is there
# A compiler is often installed without the headers of the C library, or those of the kernel.
TRIAL_SOURCE = "#include <dlfcn.h>\n#include <sys/syscall.h>\nint trial;\n"
ZIGLANG = "ziglang>=0.13"
ZIG = [sys.executable, "-m", "ziglang", "cc", "-target", f"{platform.machine()}-linux-gnu.2.17"]


class BuildError(Exception):
    """The library cannot be built. The text gives the cause, and then the next step."""


def built_name() -> str:
    """Return the name of the library's file. It changes with the source, so that a stale build is never taken."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in SOURCES))
    return f"library.{digest.hexdigest()[:12]}.so"  # with this dot, no tool takes it for a Python module


def system_compiler() -> list[str] | None:
    """Return the command of the first C compiler that works, of $CC, cc, gcc and clang."""
    with tempfile.TemporaryDirectory() as folder:
        trial = Path(folder, "trial.c")
        trial.write_text(TRIAL_SOURCE)
        for command in filter(None, (os.environ.get("CC", "").strip(), "cc", "gcc", "clang")):
            with suppress(OSError, ValueError):
                compiler = shlex.split(command)
                words = [*compiler, *FLAGS, "-o", f"{folder}/trial.so", str(trial), *SYSTEM_LIBRARIES]
                if subprocess.run(words, capture_output=True).returncode == 0:
                    return compiler
    return None


def requirements() -> list[str]:
    """Return the Python packages that a build needs on this machine. ziglang takes 400 MB, so it is a last resort."""
    return [] if system_compiler() else [ZIGLANG]


def build(target: Path, more_flags: Sequence[str] = ()) -> None:
    """Write the library to `target`, whole or not at all."""
    if compiler := system_compiler():
        libraries = SYSTEM_LIBRARIES
    elif find_spec("ziglang"):
        compiler, libraries = ZIG, ["-ldl"]
    else:
        raise BuildError(
            "no working C compiler was found, and no ziglang.\n"
            "Install gcc and glibc's headers (`apt install gcc libc6-dev`), or name a compiler in CC."
        )

    draft = target.with_name(f".{os.getpid()}.{target.name}")
    files = [str(path) for path in SOURCES if path.suffix == ".c"]
    words = [*compiler, *FLAGS, *more_flags, "-o", str(draft), *files, *libraries]
    with tempfile.TemporaryDirectory() as cache:  # zig's own is in the home folder, which may be read-only
        env = os.environ | {"ZIG_GLOBAL_CACHE_DIR": cache, "ZIG_LOCAL_CACHE_DIR": cache}
        done = subprocess.run(words, env=env, capture_output=True, text=True, errors="replace")
    if done.returncode:
        draft.unlink(missing_ok=True)
        next_step = "Mend what it reports, or name another compiler in CC."
        raise BuildError(f"`{shlex.join(compiler)}` failed:\n{done.stderr.strip()}\n{next_step}")
    draft.replace(target)


def build_in(folder: Path) -> Path:
    """Make sure that the folder has a build of today's source, and no other. Return its path."""
    target = folder / built_name()
    if not target.exists():
        build(target)
    for stale in set(folder.glob("library.*.so")) - {target}:
        stale.unlink(missing_ok=True)
    return target


if __name__ == "__main__":
    try:
        build_in(HERE)
    except BuildError as error:
        sys.exit(f"Error: cannot build gpuqueue's C library: {error}")
