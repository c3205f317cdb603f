"""The page in a real browser, against a running cluster."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser import button, row
from tests.e2e.test_dashboard import submit_as
from tests.lab import until

MARKUP = "<img src=x onerror=alert(1)>"


def test_the_page_shows_a_busy_cluster_and_a_jobs_memory_at_any_width_in_light_and_dark(lab, web, page):
    assert page.url == f"{web.origin}/"
    expect(page.get_by_text("No worker yet")).to_be_visible()
    lab.add("a", "24G")
    lab.outsider("a", 0, 3072, util=10)
    runs = lab.client.submit(["python", "train.py", "--mib", "6144", "--seconds", "600"], mem="12G", name=MARKUP).id
    lab.started()
    waits = lab.client.submit(["python", "train.py", "--note", "x" * 300], mem="20G").id

    bar = page.locator(".gpu .bar")
    told = "Queue jobs: 6.0 GiB; Reserved, not yet taken: 6.0 GiB; Outside the queue: 3.0 GiB; Unused: 8.3 GiB"
    expect(bar).to_have_attribute("aria-label", told)
    widths = [part.bounding_box()["width"] / bar.bounding_box()["width"] for part in bar.locator(".part").all()]
    assert widths == pytest.approx([0.25, 0.25, 0.125], abs=0.01)
    expect(page.get_by_role("region", name="Who uses what")).to_contain_text("3.0 GiB outside the queue")
    expect(page.get_by_role("region", name="Batches")).to_contain_text("0 of 1")
    expect(row(page, waits)).to_contain_text("needs 20.0 GiB")
    expect(row(page, runs).get_by_role("link")).to_have_text(MARKUP)

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    button(page, "Theme: auto").click()
    assert background() == light

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    bar.get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Job {runs} {MARKUP}")
    expect(page.locator(".chart .reserved")).to_contain_text("12.0 GiB")
    expect(page.get_by_role("region", name="Output")).to_contain_text("loss")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_jobs_are_found_and_steered_and_another_users_only_after_a_second_question(lab, page, monkeypatch):
    ids = [job.id for job in lab.client.submit_script("for s in $(seq 150); do python train.py --seed $s; done")]
    theirs = submit_as("vision", lab, monkeypatch)
    expect(page.locator("tbody tr")).to_have_count(100)
    page.keyboard.press("/")
    page.keyboard.type("seed 150")
    expect(page.locator("tbody tr")).to_have_count(1)
    last, dialog = row(page, ids[-1]), page.get_by_role("dialog")

    for action, state in (("Hold", "held"), ("Release", "queued"), ("Cancel", "cancelled"), ("Retry", "queued")):
        button(last, action).click()
        if action == "Cancel":
            button(dialog, f"Cancel job {ids[-1]}").click()
        expect(last.locator(".state")).to_have_text(state)
        assert lab.client.job(ids[-1]).state == state

    page.get_by_role("searchbox").fill(str(theirs))
    button(row(page, theirs), "Hold").click()
    expect(dialog).to_contain_text("the work of vision")
    page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)
    assert lab.client.job(theirs).state == "queued"
    button(row(page, theirs), "Hold").click()
    button(dialog, "Hold anyway").click()
    expect(row(page, theirs).locator(".state")).to_have_text("held")

    button(page, "script").click()
    button(page, "Hold batch").click()
    button(dialog, "Hold 150 jobs").click()
    expect(page.get_by_role("status")).to_contain_text("Held 150 jobs: ")


def test_updates_and_an_outage_leave_scroll_focus_and_selection_alone(lab, web, page):
    ids = [job.id for job in lab.client.submit_script("for s in $(seq 60); do python train.py --seed $s; done")]
    row(page, ids[29]).get_by_role("link").focus()
    page.keyboard.press("j")
    page.keyboard.press("x")
    chosen = row(page, ids[30])
    link = chosen.get_by_role("link")
    link.evaluate("link => getSelection().selectAllChildren(link)")
    place = "[scrollY, getSelection().toString(), document.activeElement.textContent]"
    before = page.evaluate(place)
    assert before[0] > 0 and before[1:] == ["seed=31", "seed=31"]

    lab.client.hold(ids[30])  # which would move its row to the end
    expect(chosen.locator(".state")).to_have_text("held")
    lab.kill_redis()
    expect(page.get_by_role("alert")).to_contain_text("Cannot reach Redis")
    expect(page.get_by_text("Redis is away")).to_be_visible()
    lab.start_redis()
    expect(page.get_by_role("alert")).to_have_count(0)
    after = page.evaluate(place)
    # The browser itself scrolls by a few pixels to make up for changes above the view.
    same_scroll = pytest.approx(before[0], abs=chosen.bounding_box()["height"])
    assert after == [same_scroll, *before[1:]]
    expect(link).to_be_in_viewport()
    expect(chosen.get_by_role("checkbox")).to_be_checked()

    page.keyboard.press("Enter")
    expect(page.get_by_text("It has not started.")).to_be_visible()
    page.keyboard.press("Escape")
    expect(link).to_be_focused()
    assert page.evaluate("scrollY") == same_scroll

    button(page.get_by_role("group", name="Selected jobs"), "Release").click()
    until(lambda: lab.client.job(ids[30]).state == "queued")
    web.process.terminate()
    expect(page.get_by_role("alert")).to_contain_text("The dashboard does not answer")


def test_the_log_follows_a_job_as_a_terminal_would_and_keeps_its_attempts_apart(lab, web, page):
    lab.add("a")
    (lab.work / "talk.sh").write_text(
        rf"""
        [[ $GPUQUEUE_ATTEMPT == 1 ]] && echo first try && exit 1
        printf '\e]0;title\a{MARKUP}\n 10%%\r 50%%\r100%%\n\e[1;31mred\e[0m caf\303'
        until [[ -e more ]]; do sleep 0.05; done
        printf '\251\n'
        until [[ -e flood ]]; do sleep 0.05; done
        seq 100000
        """
    )
    job = lab.client.submit(["bash", "talk.sh"], gpus=0, retries=1).id
    page.goto(f"{web.origin}/#job={job}")
    lines = page.locator(".log div")
    expect(lines).to_have_text([MARKUP, "100%", "red caf"])
    expect(page.locator(".log .red.bold")).to_have_text("red")
    (lab.work / "more").touch()
    expect(lines.last).to_have_text("red café")

    (lab.work / "flood").touch()
    expect(lines.last).to_have_text("100000")
    assert lines.count() <= 3001
    assert page.locator(".log").evaluate("box => box.scrollHeight - box.scrollTop - box.clientHeight") < 2
    expect(page.locator(".attempts .state")).to_have_text(["failed", "succeeded"])
    page.get_by_role("link", name="Attempt 1").click()
    expect(lines).to_have_text(["first try"])

    written = page.evaluate(
        """async (parts) => {
            const terminal = new (await import("./static/terminal.js")).Terminal();
            for (const part of parts) terminal.write(new TextEncoder().encode(part));
            return terminal.lines.map((line) => line.spans.map(([text]) => text).join(""));
        }""",
        ["outer 1\ninner 1\x1b[", "A\router 2\n", "\x1b[38;5;31mlong\x1b[K\r\n", "ab\bc\x1b(B\x00\n", "x" * 2001],
    )
    assert written == ["outer 2", "long", "ac", "x" * 2000, "x"]


def test_without_its_sign_in_the_page_asks_for_the_token(web, page):
    page.evaluate("localStorage.clear()")
    expect(page.get_by_role("alert")).to_contain_text("has a new token")
    page.reload()
    for token, then in (("wrong", "not this dashboard's token"), (web.token, "No worker yet")):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text(re.compile(then))).to_be_visible()


def test_the_right_token_is_taken_with_spaces_around_it_and_over_an_old_one_in_the_address(web, page):
    page.evaluate("localStorage.clear()")
    page.goto(f"{web.origin}/?token=old")
    page.get_by_label("Token").fill(f"  {web.token} ")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No worker yet")).to_be_visible()
    assert page.url == f"{web.origin}/"


@pytest.mark.parametrize("frame", [r"'\r%d' % n", r"'\n\r%d\x1b[A' % n"])
def test_a_bar_that_has_run_for_hours_leaves_the_real_lines_in_view(lab, web, page, frame):
    lab.add("a")
    bar = f"print('config'); print('epoch 1', end='\\n\\r'); [print({frame}, end='') for n in range(100001)]"
    job = lab.client.submit(["python", "-c", bar], gpus=0, env=lab.env | {"PYTHONUNBUFFERED": ""})
    lab.client.wait(job)
    page.goto(f"{web.origin}/#job={job.id}")
    expect(page.locator(".log")).to_have_text(re.compile(r"^configepoch 1\s*100000$"))
    assert len(lab.run("logs", "--tail", 1, job.id).stdout) < 20


def test_each_attempt_has_its_own_link_chart_reservation_and_outcome(lab, web, page):
    lab.add("a")
    (lab.work / "grow.sh").write_text(
        """
        trap 'exit 0' TERM
        [[ $GPUQUEUE_ATTEMPT == 1 ]] || { python train.py --mib 5120 --seconds 600; exit; }
        python train.py --mib 2048 --seconds 600 &
        until [[ -e full ]]; do sleep 0.05; done
        kill $!
        echo 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB'
        exit 1
        """
    )
    neighbour = lab.client.submit(["python", "train.py", "--mib", "1024", "--util", "5", "--seconds", "600"], mem="2G")
    until(lambda: lab.client.job(neighbour).peak_mib)
    job = lab.client.submit(["bash", "grow.sh"], mem="3G").id
    until(lambda: lab.client.job(job).peak_mib == 2048)
    (lab.work / "full").touch()
    until(lambda: lab.client.job(job).peak_mib == 5120)
    lab.client.cancel(job)
    lab.client.wait(job)

    page.goto(f"{web.origin}/#job={job}&attempt=1")
    expect(page.locator(".attempts .state")).to_have_text(["failed", "cancelled"])
    expect(page.locator(".attempts li").first).to_contain_text("reserved 3.0 GiB, peak 2.0 GiB")
    expect(page.get_by_role("img", name="at most 2.0 GiB was used")).to_be_visible()
    expect(page.locator(".log")).to_contain_text("CUDA out of memory")
    page.get_by_role("link", name="Attempt 2").click()
    expect(page.get_by_role("img", name="at most 5.0 GiB was used")).to_be_visible()
