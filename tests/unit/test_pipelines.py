"""A writer that ends on SIGPIPE is no failure, and nothing else about a pipeline changes."""

import subprocess

import pytest

from gpuqueue.worker.running.pipelines import forgiving_sigpipe


def under_bash(code):
    done = subprocess.run(["bash", "-o", "pipefail", "-c", code], capture_output=True, text=True)
    return done.returncode, done.stdout


@pytest.mark.parametrize("errexit", ["", "set -e\n"])
@pytest.mark.parametrize(
    "code",
    [
        "yes | head -1",
        "yes | cat |& cat | head -1",
        "yes | head -1 >/dev/null && echo y",
        "while :; do echo y; done | head -1",
        "f() { yes | head -1; }\nf",
        "{ yes | cat; } | head -1",
        "x=$(yes | head -1) && echo $x",
        "yes \\\n  |\n head -1 # a | b",
        "time -p yes 2>&1 | head -1",
        "cat - <(yes) <<EOF | head -1\ny\nEOF",
    ],
)
def test_a_writer_whose_reader_has_finished_is_no_failure(code, errexit):
    assert under_bash(errexit + code)[0] == 141
    assert under_bash(forgiving_sigpipe(errexit + code)) == (0, "y\n")


@pytest.mark.parametrize(
    "code",
    [
        "(exit 3) | cat",
        "(exit 3) | cat && echo no",
        "set -e; { false; echo no; } | cat; echo no",
        "echo | (exit 141)",
        "! false | cat",
        "false; echo $? | cat",
        "(exit 2) | true; echo ${PIPESTATUS[@]}",
        "echo 'a | b' \"c | d\" \\| `echo e | cat`",
        "case a in a|b) echo $LINENO | cat;; esac\necho $LINENO",
        "((1 | 2)) | cat || echo no",
        "echo ( | cat",
    ],
)
def test_every_other_pipeline_gives_what_it_did(code):
    assert under_bash(forgiving_sigpipe(code)) == under_bash(code)
