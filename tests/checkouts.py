"""Small git checkouts for tests."""

import subprocess


def git(folder, *words):
    who = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "protocol.file.allow=always"]
    return subprocess.run(["git", *who, *words], cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(folder, files):
    """Write the files, and commit all that is in the folder."""
    write(folder, files)
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add files"]):
        git(folder, *words)
    return folder


def stored_snapshots(lab):
    """The keys of all that Redis holds of snapshots."""
    return {key for pattern in ("gq:snapshot:*", "gq:pack:*") for key in lab.redis.scan_iter(pattern)}
