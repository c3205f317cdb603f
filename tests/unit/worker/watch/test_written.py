"""What the changes of earlier jobs make live."""

import pytest

from gpuqueue.local.watch_table import State, path_entries
from gpuqueue.worker.watch.written import make_live

FROZEN = {"fit.py", "base.yaml", "old/kit/net.py", "old/more.yaml"}


def after(*written):
    entries = path_entries(0, FROZEN, [])
    make_live(entries, ["/home/project"], written)
    return entries


@pytest.mark.parametrize(
    ("written", "live"),
    [
        ("/home/project/base.yaml", {"base.yaml"}),
        ("/home/project2/base.yaml", set()),
        ("/home/project/old/", {"old/kit/net.py", "old/more.yaml"}),
        ("/home/project/old/*", {"old/more.yaml"}),
        ("/home/*", {"base.yaml", "old/more.yaml"}),
        ("/home/other/*", set()),
    ],
)
def test_only_what_was_written_is_live(written, live):
    assert {path for path in FROZEN if after(written)[f"0/{path}"] == State.LIVE} == live


def test_a_folder_whose_files_were_all_deleted_is_gone():
    entries = after("/home/project/old/kit/net.py")
    assert [entries[key] for key in ("0/old/kit", "0/old/kit/__pycache__", "0/old")] == [State.LIVE] * 2 + [
        State.FOLDER
    ]
