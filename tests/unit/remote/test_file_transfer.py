"""Both ends of a file transfer, on a real channel."""

import os
import stat
import subprocess
import threading
import tracemalloc
from contextlib import suppress

import pytest

from gpuqueue.errors import GpuqueueError
from gpuqueue.remote import file_server
from gpuqueue.remote.channel import Channel
from gpuqueue.remote.file_client import CutOff, DiskFull, FolderGone, Hooks, pull
from gpuqueue.remote.file_messages import PIECE_BYTES
from gpuqueue.remote.file_target import part_path
from gpuqueue.remote.socket_link import SocketLink, listen

LARGE = 6 * PIECE_BYTES + 5


class Node:
    """A source folder and its server. `cuts` has, for each channel in turn, after how many bytes it ends."""

    def __init__(self, root):
        self.source, self.target = root / "source", root / "deep/target"
        self.source.mkdir()
        self.target.mkdir(parents=True)
        self.serve, self.cuts, self.on_data = file_server.serve, [], lambda: None
        self.sent_bytes = self.messages_received = 0

    def write(self, files, folder=None):
        for name, data in files.items():
            (path := (folder or self.source) / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        return files

    def pull(self, *paths, hooks=None, **options):
        return pull(self.open, str(self.source), paths or ["."], str(self.target), hooks, **options)

    def open(self, request):
        listener = listen("127.0.0.1")
        threading.Thread(target=self._answer, args=(listener,), daemon=True).start()
        return Channel(SocketLink.connect(*listener.getsockname()), "secret", is_caller=True)

    def _answer(self, listener):
        with listener:
            channel = Channel(SocketLink(listener.accept()[0]), "secret", is_caller=False)
        send, receive = channel.send, channel.receive
        limit = self.sent_bytes + self.cuts.pop(0) if self.cuts else float("inf")

        def counting_send(message, data=b""):
            if self.sent_bytes + len(data) > limit:
                raise ConnectionError
            self.sent_bytes += len(data)
            send(message, data)
            if data:
                self.on_data()

        def counting_receive():
            self.messages_received += 1
            return receive()

        channel.send, channel.receive = counting_send, counting_receive
        with suppress(OSError):
            self.serve(channel)
        channel.close()

    def pretend(self, entries, data=b"evil"):
        """Have the node list these entries, and send `data` for each that is asked for."""

        def serve(channel):
            while "folder" not in channel.receive()[0]:
                pass
            channel.send({"total_bytes": 0})
            channel.send({"entries": entries})
            if wanted := channel.receive()[0]["send"]:
                pieces = [[number, 0, len(data), 1] for number, _ in wanted]
                channel.send({"pieces": pieces, "is_last": True}, data * len(pieces))
            channel.send({"entries": []})
            channel.receive()

        self.serve = serve


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


def test_files_and_folders_arrive_with_their_times_and_modes(node):
    files = node.write({"a": b"", "runs/1/best.pt": os.urandom(LARGE), "runs/odd \n\udcff": b"x", "go.sh": b"ls"})
    node.write({"other": b"not asked for"})
    (node.source / "go.sh").chmod(0o755)
    (node.source / "runs/empty").mkdir()
    result = node.pull("a", "runs", "runs/1", "go.sh", "lost")
    assert files_in(node.target) == files and (node.target / "runs/empty").is_dir()
    assert (result.brought, result.missing, result.failed) == (4, ["lost"], {})
    assert os.access(node.target / "go.sh", os.X_OK)
    assert (node.target / "a").stat().st_mtime_ns == (node.source / "a").stat().st_mtime_ns


def test_small_files_cost_no_round_trip_each(node):
    files = node.write({f"{n % 7}/{n}": b"%d" % n for n in range(2500)})
    node.pull()
    assert files_in(node.target) == files and node.messages_received < 10


def test_a_file_that_is_here_is_not_sent_even_if_its_time_differs(node):
    node.write({"copied": b"same", "brought": b"1", "differs": b"new"})
    node.pull("brought")
    node.write({"copied": b"same", "differs": b"old"}, node.target)
    os.utime(node.target / "copied", (1, 1))
    os.utime(node.target / "differs", (1, 1))
    result = node.pull()
    assert (result.brought, result.present, node.sent_bytes) == (1, 2, len(b"1new"))


def test_a_transfer_goes_on_when_the_channel_comes_back(node):
    files = node.write({"a": b"small", "big": os.urandom(LARGE)})
    node.cuts = [3 * PIECE_BYTES]
    result = node.pull()
    assert files_in(node.target) == files and node.sent_bytes == LARGE + 5
    assert (result.brought, result.present) == (2, 0)


@pytest.mark.parametrize("has_changed", [False, True])
def test_a_later_transfer_goes_on_from_a_half_file_unless_the_source_has_changed(node, has_changed):
    files = node.write({"big": os.urandom(LARGE)})
    node.write({"big": b"old"}, node.target)
    node.cuts = [2 * PIECE_BYTES]
    with pytest.raises(CutOff):
        node.pull(patience_s=0)
    assert (node.target / "big").read_bytes() == b"old"
    if has_changed:
        files = node.write({"big": os.urandom(LARGE)})
    assert node.pull().brought_bytes == LARGE - (0 if has_changed else 2 * PIECE_BYTES)
    assert files_in(node.target) == files


def test_a_file_that_changes_while_it_is_sent_does_not_get_its_name(node):
    node.write({"big": os.urandom(LARGE)})
    node.on_data = lambda: node.write({"big": os.urandom(LARGE + 1)})
    assert "being written" in node.pull().failed["big"] and not (node.target / "big").exists()


def test_a_file_that_is_edited_here_during_the_transfer_is_kept(node):
    class KeepsAll(Hooks):
        def may_replace(self, path, status):
            return False

        def progress(self, done_bytes, total_bytes):
            if done_bytes:
                node.write({"big": b"by hand"}, node.target)

    node.write({"big": os.urandom(LARGE)})
    assert node.pull(hooks=KeepsAll()).kept == ["big"] and files_in(node.target) == {"big": b"by hand"}


def test_two_transfers_of_one_file_at_once_leave_it_whole(node):
    files = node.write({"big": os.urandom(4 * LARGE)})
    other = threading.Thread(target=node.pull)
    other.start()
    node.pull()
    other.join()
    assert files_in(node.target) == files


def test_a_half_file_that_another_transfer_finishes_meanwhile_leaves_nothing_behind(node):
    class FinishesFirst(Hooks):
        def progress(self, done_bytes, total_bytes):
            if done_bytes:
                node.pull()

    files = node.write({"big": os.urandom(LARGE)})
    node.write({part_path("big"): files["big"][:100]}, node.target)
    assert node.pull(hooks=FinishesFirst()).present == 1 and files_in(node.target) == files


def test_a_folder_that_both_ends_have_is_left_alone(node):
    files = node.write({"a": b"1"})
    node.target = node.source
    assert node.pull().is_same_folder and files_in(node.source) == files


def test_a_source_folder_that_is_gone_is_an_error(node):
    node.source.rmdir()
    with pytest.raises(FolderGone):
        node.pull()


def test_memory_does_not_grow_with_a_file(node):
    with open(node.source / "big", "wb") as file:
        file.truncate(64 * 1024**2)
    tracemalloc.start()
    try:
        node.pull()
        assert tracemalloc.get_traced_memory()[1] < 16 * 1024**2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("path", ["../x", "runs/../../x", "ROOT/x", "runs//x", "runs/x\0", "other", "runs2/x", ""])
def test_a_path_that_was_not_asked_for_stops_the_transfer(node, tmp_path, path):
    node.pretend([[path.replace("ROOT", str(tmp_path)), "file", 4]])
    with pytest.raises(GpuqueueError, match="not asked for"):
        node.pull("runs")
    assert not files_in(tmp_path)


def test_nothing_is_written_through_a_link(node, tmp_path):
    outside = node.write({"victim": b"mine"}, tmp_path / "outside")
    (node.target / "here").symlink_to(tmp_path / "outside")
    (node.target / "file").symlink_to(tmp_path / "outside/victim")
    link = ["sent", "link", 0, 0, 0, str(tmp_path / "outside")]
    node.pretend([link, ["sent/victim", "file", 4], ["here/victim", "file", 4], ["file", "file", 4]])
    assert node.pull(outside_links=True).failed.keys() == {"sent/victim", "here/victim"}
    assert files_in(tmp_path / "outside") == outside and not (node.target / "file").is_symlink()


def test_only_links_that_stay_in_the_folder_are_made(node):
    node.write({"runs/5/best.pt": b"weights"})
    inside = {"runs/latest": "5", "runs/whole": node.source / "runs/5", "runs/up": ".."}
    outside = {"runs/out": "../..", "root": "/etc", "round": "runs/up/..", "hooks": ".git/hooks"}
    for name, text in (inside | outside).items():
        (node.source / name).symlink_to(text)
    assert node.pull().skipped.keys() == outside.keys()
    assert [os.readlink(node.target / name) for name in inside] == ["5", "5", ".."]
    assert not any(os.path.lexists(node.target / name) for name in outside)


def test_gits_files_and_pipes_are_not_brought(node):
    node.write({".git/hooks/pre-commit": b"x", "lib/.GIT/config": b"x", "sub/.git": b"gitdir: x", ".gitignore": b"y"})
    os.mkfifo(node.source / "pipe")
    assert node.pull().skipped.keys() == {".git", "lib/.GIT", "sub/.git", "pipe"}
    assert files_in(node.target) == {".gitignore": b"y"}


def test_no_file_arrives_with_special_bits(node):
    node.pretend([["sh", "file", 4, 1, 0o7777]])
    node.pull()
    assert not (node.target / "sh").stat().st_mode & (stat.S_ISUID | stat.S_ISGID | stat.S_ISVTX)


@pytest.mark.root
def test_a_full_disk_is_named_and_the_transfer_goes_on_once_there_is_room(node):
    files = node.write({"big": os.urandom(LARGE)})
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", node.target], check=True)
    try:
        with pytest.raises(DiskFull, match="no room for big"):
            node.pull()
        assert not (node.target / "big").exists()
        subprocess.run(["mount", "-o", "remount,size=8m", node.target], check=True)
        assert node.pull().brought_bytes < LARGE and files_in(node.target) == files
    finally:
        subprocess.run(["umount", node.target], check=True)
