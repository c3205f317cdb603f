import pytest

from gpuqueue.config import user_name
from gpuqueue.local.remove_ipc import warning

BOOTED = {"run/systemd/system/unit": ""}
MAIN, DROP_INS = "etc/systemd/logind.conf", "systemd/logind.conf.d"


def machine(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"[Login]\n{text}\n")
    return root


@pytest.mark.parametrize(
    ("files", "warns"),
    [
        ({MAIN: "#RemoveIPC=yes"}, False),
        (BOOTED, True),
        (BOOTED | {MAIN: "#RemoveIPC=yes"}, True),
        (BOOTED | {MAIN: "#RemoveIPC=no"}, False),
        (BOOTED | {MAIN: " RemoveIPC = False"}, False),
        ({MAIN: "RemoveIPC=yes"}, True),
        ({MAIN: "RemoveIPC=yes", f"etc/{DROP_INS}/gpuqueue.conf": "RemoveIPC=no"}, False),
        ({f"etc/{DROP_INS}/a.conf": "RemoveIPC=no", f"usr/lib/{DROP_INS}/b.conf": "RemoveIPC=yes"}, True),
        ({f"etc/{DROP_INS}/a.conf": "RemoveIPC=no", f"usr/lib/{DROP_INS}/a.conf": "RemoveIPC=yes"}, False),
    ],
)
def test_the_settings_are_read_as_systemd_reads_them(tmp_path, files, warns):
    assert ("RemoveIPC=no" in (warning(machine(tmp_path, files)) or "")) == warns


@pytest.mark.parametrize(("uid", "warns"), [(1000, False), (0, True)])
def test_lingering_protects_a_users_own_jobs_but_not_those_of_roots_worker(tmp_path, monkeypatch, uid, warns):
    monkeypatch.setattr("os.geteuid", lambda: uid)
    assert bool(warning(machine(tmp_path, BOOTED | {f"var/lib/systemd/linger/{user_name()}": ""}))) == warns
