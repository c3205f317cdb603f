"""CPython's own tests of files, processes and signals give the same results under the library."""

import subprocess
import sys
from importlib.util import find_spec
from xml.etree import ElementTree

import pytest

MODULES = ("test_os", "test_shutil", "test_subprocess", "test_signal")
OUTCOMES = ("error", "failure", "skipped")


def results(job, env, *options):
    """Run the modules side by side, since they mostly wait. Return each test's outcome by its name."""
    report, folder = job.root.with_name("results.xml"), job.root / "work"
    words = [sys.executable, "-m", "test", f"-j{len(MODULES)}", "--tempdir", folder, "--junit-xml", report]
    done = subprocess.run(
        [*words, *options, *MODULES],
        cwd=job.root,
        env=env | {"TMPDIR": str(folder), "LC_ALL": "C.UTF-8"},
        stdin=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert done.returncode >= 0
    cases = ElementTree.parse(report).iter("testcase")
    found = {case.get("name"): next((part.tag for part in case if part.tag in OUTCOMES), "passed") for case in cases}
    report.unlink()
    return found


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.skipif(
    not (find_spec("test") and find_spec("test.test_os")),
    reason="needs CPython's own tests, which Debian has in libpython3.11-testsuite",
)
def test_cpythons_own_tests_give_the_same_results(plain_job):
    job = plain_job
    # The tests use these names, so their paths are resolved as those of a project's own files would be.
    job.submit({f"work/kit/{name}": "" for name in ("foo", "bar", "file.txt", "src", "dst", "link", "script.py")})
    watched = results(job, job.env)
    assert all(sum(f".{module}." in name for name in watched) > 40 for module in MODULES)
    assert len(job.records("changes")) > 1000

    doubtful = {name: outcome for name, outcome in watched.items() if outcome != "passed"}
    names = job.root.with_name("doubtful")
    names.write_text("\n".join(doubtful))
    unwatched = results(job, job.plain_env, "--matchfile", names)
    assert doubtful == {name: unwatched.get(name) for name in doubtful}
