"""The page in a lab whose logs are on other machines, and whose jobs belong to several accounts."""

import pytest
from playwright.sync_api import expect

from tests.browser import button, row
from tests.e2e.test_shared_lab import people  # noqa: F401

# The node has another host name, so only its worker can reach its logs.
ELSEWHERE = "import socket\nsocket.gethostname = lambda: 'elsewhere'\n"


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_role("link", name=name, exact=True).click()
    return download.value.suggested_filename, download.value.path().read_text()


def test_a_log_on_another_machine_is_followed_and_downloaded_and_its_end_is_not_passed_off_as_whole(lab, web, page):
    (lab.root / "sitecustomize.py").write_text(ELSEWHERE)
    elsewhere = {"PYTHONPATH": lab.root}
    lab.add("a", env=elsewhere)
    job = lab.client.submit_script("bash -c 'echo first; until [ -e go ]; do sleep 0.05; done; seq 150000'", gpus=0)[
        0
    ].id
    whole = "first\n" + "".join(f"{number}\n" for number in range(1, 150001))
    follower = lab.start("logs", "-f", job, node="laptop")
    page.goto(f"{web.origin}/#job={job}")
    lines = page.locator(".log div")
    expect(lines).to_have_text(["first"])
    assert lab.client.job(job).host == "elsewhere"
    (lab.work / "go").touch()
    expect(lines.last).to_have_text("150000")
    assert follower.wait() == 0 and lab.log("laptop").endswith(whole)
    assert downloaded(page, "Download") == (f"job-{job}.1.log", whole)

    lab.end_worker("a")
    page.reload()
    name, text = downloaded(page, "Download only the end")
    assert "end-only" in name and text.startswith("[gpuqueue: this is only the end") and text.endswith(whole[-8192:])
    lab.start_worker("a", env=elsewhere)
    expect(page.get_by_role("link", name="Download", exact=True)).to_be_visible()


@pytest.mark.root
def test_an_action_among_several_accounts_names_the_owners_and_spares_the_rest(lab, web, page, people):  # noqa: F811
    one, two = people
    lab.add("a", "24G", "--multi-user")
    runs = one.submit("sleep 600", "--exclusive")
    expect(row(page, runs).locator(".state")).to_have_text("running")
    waits, spared = two.submit("sleep 601", "--exclusive"), two.submit("sleep 602", "--mem", "90G")
    assert "Pass --force" in one.run("cancel", "--user", two.name, code=1).stderr
    assert "Held 0 jobs" in one.run("hold", "--state", "queued").stdout

    dialog = page.get_by_role("dialog")
    for job in (runs, waits):
        row(page, job).get_by_role("checkbox").check()
    button(page.get_by_role("group", name="Selected jobs"), "Cancel").click()
    expect(dialog).to_contain_text(f"Job {runs}-{waits}: 1 running, 1 queued.")
    button(dialog, "Cancel 2 jobs").click()
    expect(dialog).to_contain_text(f"the work of {', '.join(sorted([one.name, two.name]))}")
    button(dialog, "Cancel anyway").click()
    ended = lab.client.wait([runs, waits])
    assert [(job.state, job.forced) for job in ended] == [("cancelled", "cancel by root")] * 2
    assert lab.client.job(spared).state == "queued"
