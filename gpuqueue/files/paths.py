"""Says which paths count, and lets one pattern stand for many.

A pattern is a path whose last names are `*`, as in `/data/*/*.jpg`, or one that ends in `/**`, for all below a folder.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from gpuqueue.shell.tokens import split_commands, unquote

LOG_ENDINGS = (".log", ".out", ".err", "log.txt")
BELOW = "/**"
ARRIVING = ".gpuqueue-fetch-"  # begins the names of what a transfer has not finished
# Programs keep these for themselves, and take care that several can share them: locks, bytecode, git's index,
# environments and caches. In a home, and outside the watched folders, so is every hidden folder.
PROGRAMS_OWN = re.compile(
    r"/(__pycache__|site-packages|\.git|\.gpuqueue|\.cache|\.venv|\.nfs\w+)(/|$)|\.(pyc|lock|lck)(\.\d+)?$"
)
HIDDEN_FOLDER = re.compile(r"/\.[^/]+/")
TEMPORARY = ("/tmp/", "/var/tmp/", "/dev/")
NAMED_PATH = re.compile(r"(?:^|[\s=,:'\"\[])((?:~|\.\.)?/[^\s=,:'\"\]*?]+)")
SYSTEM = re.compile(r"/(dev|proc|sys|usr|bin|lib|lib64|etc)(/|$)|.*/bin/[^/]+$|/tmp$|//")
EXTENSION = re.compile(r"\.[A-Za-z]\w{0,11}$")


def is_log(path: str) -> bool:
    return path.endswith(LOG_ENDINGS)


def is_inside(path: str, folder: str) -> bool:
    """Return whether the path is that folder, or lies below it."""
    return f"{path}/".startswith(folder.rstrip("/") + "/")


def is_programs_own(path: str, roots: Sequence[str], home: str = "") -> bool:
    """Return whether programs keep the path for themselves. The names in a watched root do not count."""
    if not PROGRAMS_OWN.search(path) and not HIDDEN_FOLDER.search(path):
        return False
    root = max((root.rstrip("/") for root in roots if is_inside(path, root)), key=len, default=None)
    rest = path.removeprefix(root or "")
    is_hidden = HIDDEN_FOLDER.search(rest) if root is None else root == home and HIDDEN_FOLDER.match(rest)
    return bool(is_hidden or PROGRAMS_OWN.search(rest))


def named_by(command: str, cwd: str, home: str) -> list[str]:
    """Return the paths outside its folder that a command names."""
    words = (word for one in split_commands(command) for word in (*one.words, *(to for _, to in one.redirections)))
    texts = (re.sub(r"\$HOME\b|\$\{HOME\}", "~", unquote(word)) for word in words)
    spelled = (path for text in texts for path in NAMED_PATH.findall(text) if not SYSTEM.match(path))
    known = (re.sub(r"/[^/]*[$`{].*", "", home + path[1:] if path[0] == "~" else path) for path in spelled)
    whole = (posixpath.normpath(posixpath.join(cwd, path)) for path in known)
    return [path for path in dict.fromkeys(whole) if not is_inside(path, cwd)]


def at_most(count: int, paths: Sequence[str]) -> list[str]:
    """Return no more than `count` paths that hold all of these, by going up from the deepest."""
    kept = list(paths)
    while len(kept) > max(count, 1):
        depth = max(path.count("/") for path in kept)
        kept = list(dict.fromkeys(folder_of(path) or "/" if path.count("/") == depth else path for path in kept))
    return kept[:count]


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def folders_above(path: str) -> Iterator[str]:
    """Yield the folders that hold a path, the nearest first."""
    while path := folder_of(path):
        yield path


def is_pattern(path: str) -> bool:
    return path.rpartition("/")[2].startswith("*")


def top_of(path: str) -> str:
    """Return the folder that holds all the files of a pattern. Any other path stays as it is."""
    return path.partition("/*")[0] if is_pattern(path) else path


def wider_patterns(path: str) -> Iterator[str]:
    """Yield the patterns of `*` that stand for a path or a pattern, the narrowest first."""
    extension = EXTENSION.search(path)
    end = f"/*{extension[0] if extension else ''}"
    for folder in folders_above(path):
        if not folder.endswith("/*") and folder + end != path:
            yield folder + end
        end = f"/*{end}"


def covering_patterns(path: str) -> Iterator[str]:
    """Yield every other pattern that stands for a path or a pattern."""
    if not path.endswith(BELOW):
        yield from wider_patterns(path)
    yield from (folder + BELOW for folder in folders_above(path) if folder + BELOW != path)


def shown(path: str, cwd: str) -> str:
    """Return a path as users read it: from the job's folder, if it is inside that."""
    return path.removeprefix(cwd.rstrip("/") + "/")


def is_vague(path: str) -> bool:
    """Return whether this is a pattern that may or may not stand for a given file which fits it."""
    return is_pattern(path) and not path.endswith(BELOW)


def above_wildcards(path: str) -> str:
    """Return the folder above the first wildcard of a shell's pattern, or nothing for any other path."""
    return folder_of(path[: wildcard.start()]) if (wildcard := re.search(r"[*?]", path)) else ""


def is_under_match(path: str, pattern: str) -> bool:
    """Return whether a shell's pattern matches the path, or a folder above it."""
    names, wanted = path.split("/"), pattern.split("/")
    return len(names) >= len(wanted) and all(
        name == one or (fnmatchcase(name, one) and name.startswith(".") == one.startswith("."))
        for name, one in zip(names, wanted, strict=False)
    )
