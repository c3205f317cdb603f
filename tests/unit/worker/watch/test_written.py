"""What a job tells later ones of the files that it has changed."""

from hypothesis import given, settings
from hypothesis import strategies as st

from gpuqueue.local.watch_table import State, path_entries
from gpuqueue.worker.watch import written
from gpuqueue.worker.watch.written import ANY, MAX_WRITTEN, Written

FOLDERS = st.lists(st.sampled_from("abc"), max_size=3).map(lambda names: "".join(f"{name}/" for name in names))
PATHS = st.builds("{}{}{}".format, FOLDERS, st.integers(0, 60), st.sampled_from([".py", ".yaml", ""]))


def still_frozen(frozen, changes):
    entries = path_entries(0, frozen, [])
    written.make_live(entries, ["/project"], written.from_texts([written.to_text(changes)]))
    return {key[2:] for key, state in entries.items() if state == State.FROZEN}


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.sets(PATHS, min_size=80, max_size=300))
def test_however_many_files_were_rewritten_all_are_live_and_the_list_is_short(paths):
    changes = [Written(f"/project/{path}") for path in paths]
    assert len(written.bounded(changes)) <= MAX_WRITTEN and not still_frozen(paths, changes)


def test_many_backups_of_the_code_do_not_make_the_code_live():
    backups = [Written(f"/project/run{n}/fit.py", None, is_new=True) for n in range(300)]
    moves = [Written(f"/project/checkpoint{n}", ANY, is_new=True) for n in range(300)]
    assert still_frozen(["fit.py", "kit/net.py"], backups + moves) == {"fit.py", "kit/net.py"}


def test_many_configs_in_a_folder_of_runs_leave_the_other_configs_frozen():
    changes = [Written(f"/project/exp/{n}/config.yaml") for n in range(300)]
    assert still_frozen(["conf/base.yaml", "exp/7/config.yaml"], changes) == {"conf/base.yaml"}


def test_a_folder_that_was_moved_away_is_gone_with_its_files():
    entries = path_entries(0, ["fit.py", "old/kit/net.py"], [])
    written.make_live(entries, ["/project"], [Written("/project/old", ANY)])
    assert {key for key, state in entries.items() if state != State.LIVE} == {"0", "0/fit.py", "0/__pycache__"}


def test_damaged_text_is_passed_over():
    assert written.from_texts(["[1", '[["/a.py", null, false]]']) == {Written("/a.py")}
