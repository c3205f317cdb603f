"""Reads the config files, and says where settings and state live."""

import os
import pwd
import socket
import stat
import tomllib
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any, NamedTuple

from gpuqueue.errors import GpuqueueError, InputError
from gpuqueue.model.units import parse_age, parse_duration

SYSTEM_CONFIG = Path("/etc/gpuqueue/config.toml")
PRIVATE = "private"  # in place of a URL: the private Redis, even where a lab's is set
SETTINGS = ("url", "defaults", "worker", "profiles")  # all that may stand at the top level of a config file
NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "afs", "wekafs", "fuse.", "9p")


class Timings(NamedTuple):
    """The `[worker]` table of the config file, in seconds."""

    offline_after: float = 30
    kill_after: float = 10
    keep: float = 30 * 86400


def user_name(uid: int | None = None) -> str:
    """Return this user's name by the uid, since anyone can set $USER."""
    uid = os.getuid() if uid is None else uid
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def as_user(account: pwd.struct_passwd) -> dict[str, Any]:
    """Return the arguments with which root has `subprocess` run a command as that user."""
    groups = os.getgrouplist(account.pw_name, account.pw_gid)
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups, "cwd": "/"}


def host_name() -> str:
    return socket.gethostname().partition(".")[0]


def config_dir() -> Path:
    return Path.home() / ".config" / "gpuqueue"


def config_file() -> Path:
    return config_dir() / "config.toml"


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.\nFix that, or remove it.") from None
    except UnicodeDecodeError:
        raise InputError(f"cannot read {path}: it is not in UTF-8.\nSave it as UTF-8.") from None
    except ValueError as error:
        from gpuqueue.toml_errors import explain

        raise InputError(f"cannot read {path}: {explain(text, str(error))}") from None


def _files() -> list[dict[str, Any]]:
    """Return the lab's settings and then the user's. The lab's file holds the password, so some cannot read it."""
    return [read_toml(path) for path in (SYSTEM_CONFIG, config_file()) if os.access(path, os.R_OK)]


def ignored_settings() -> list[str]:
    """Return a message for each part of the config files that nothing reads, such as a misspelt table."""
    found = []
    for path in (SYSTEM_CONFIG, config_file()):
        if not os.access(path, os.R_OK):
            if path != SYSTEM_CONFIG and os.path.lexists(path):
                found.append(f"{path} is ignored: you cannot read it. Mend its owner and mode.")
            continue
        for name, value in read_toml(path).items():
            if name not in SETTINGS:
                shown = f"[{name}]" if isinstance(value, dict) else name
                found.append(f"{shown} in {path} is ignored. {_hint(name)}")
    return found


def _hint(name: str) -> str:
    from difflib import get_close_matches

    for near in get_close_matches(name.lower(), SETTINGS, 1):
        return f"Did you mean {near if near == 'url' else f'[{near}]'}?"
    return "Options of `submit` go under [defaults], and a worker's times under [worker]."


def table(name: str) -> dict[str, Any]:
    """Return one table of the config files. The user's keys win over the lab's."""
    merged: dict[str, Any] = {}
    for settings in _files():
        if not isinstance(settings.get(name, {}), dict):
            raise InputError(f"{name} in the config file is not a table. Write it as [{name}] in {config_file()}.")
        merged |= settings.get(name, {})
    return merged


def url_setting(given: str | None = None) -> str | None:
    """Return the URL that is given or set, which may be PRIVATE, or None if there is none."""
    url = given or os.environ.get("GPUQUEUE_URL") or next((f["url"] for f in _files()[::-1] if f.get("url")), None)
    return str(url).strip() if url else None


def redis_url(given: str | None = None) -> str | None:
    """Return the URL of the Redis to use, or None for this user's private one."""
    return None if (url := url_setting(given)) == PRIVATE else url


def no_lab_note() -> str:
    """Return what to tell someone who uses their private Redis only because no URL is set."""
    fact = f"this is your private queue on {host_name()}, which no other machine sees"
    if os.path.lexists(SYSTEM_CONFIG) and not os.access(SYSTEM_CONFIG, os.R_OK):
        return f"{fact}: you cannot read {SYSTEM_CONFIG}. Ask to join its group, or run `gpuqueue connect`."
    return f"{fact}. To use a lab's, run `gpuqueue connect`."


def timings() -> Timings:
    given = {key.replace("-", "_"): value for key, value in table("worker").items()}
    if unknown := given.keys() - Timings._fields:
        raise InputError(f"[worker] in the config file has no {min(unknown)!r}. Use {', '.join(Timings._fields)}.")
    seconds = {}
    for name, value in given.items():
        try:
            seconds[name] = (parse_age if name == "keep" else parse_duration)(str(value))
        except InputError as error:
            raise InputError(f"{name} under [worker] in the config file: {error}") from None
    if (found := Timings(**seconds)).offline_after < 1:
        raise InputError("[worker] in the config file: offline_after is too short. Give 1s or more.")
    return found


def save(changes: Mapping[str, Any], path: Path | None = None) -> Path:
    """Replace top-level keys of a config file, by default the user's, and return its path. Its comments stay."""
    import tomlkit

    path = path or config_file()
    wanted = read_toml(path) | dict(changes)
    document = tomlkit.parse(path.read_text(encoding="utf-8-sig") if path.exists() else "")
    _make_equal(document, wanted)
    write_private(path, document.as_string().encode())
    return path


def _make_equal(table: MutableMapping[str, Any], wanted: Mapping[str, Any]) -> None:
    """Change only the keys that differ, so that the others keep their layout."""
    for key in table.keys() - wanted.keys():
        del table[key]
    for key, value in wanted.items():
        if isinstance(value, Mapping) and isinstance(table.get(key), MutableMapping):
            _make_equal(table[key], value)
        elif table.get(key) != value:
            table[key] = value


def write_private(path: Path, data: bytes) -> None:
    """Write a file that only its owner can read, whole or not at all."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def private_dir(path: Path) -> Path:
    """Make a folder of this user's own in a place where anyone could have made it first."""
    path.mkdir(mode=0o700, exist_ok=True)
    found = path.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise GpuqueueError(f"{path} is not a private folder of yours.\nRemove it, or set GPUQUEUE_STATE_DIR.")
    return path


def on_network(path: Path) -> bool:
    real = path.resolve()
    mounts = [line.split()[1:3] for line in Path("/proc/self/mounts").read_text(errors="replace").splitlines()]
    holding = [(len(point), order, kind) for order, (point, kind) in enumerate(mounts) if real.is_relative_to(point)]
    return bool(holding) and max(holding)[2].startswith(NETWORK_FILE_SYSTEMS)


def state_dir() -> Path:
    """Return the folder for logs and node state. It is on local disk, since locks and pipes fail across a network."""
    if given := os.environ.get("GPUQUEUE_STATE_DIR"):
        return Path(given).expanduser().absolute()
    if on_network(Path.home()):
        return private_dir(Path(f"/var/tmp/gpuqueue-{os.getuid()}"))
    return Path.home() / ".local" / "state" / "gpuqueue" / host_name()
