"""An action from the page touches the jobs that the user meant, and says which."""

from playwright.sync_api import expect

from tests.browser import button, row
from tests.by_hand import ByHand, lines, submit


def hold_back_lists(page):
    """The page goes on showing the list that it has, until the returned function is called."""
    held = []
    page.route("**/internal/jobs?*", lambda route: held.append(route))

    def let_through():
        page.unroute("**/internal/jobs?*")  # which also lets the held requests go on

    return let_through


def test_a_double_click_acts_once(lab, web, page):
    worker = ByHand(lab.client)
    first, *rest = submit(lab, lines(3))
    page.goto(f"{web.origin}/#state=queued")
    button(row(page, first), "Hold").click()
    expect(row(page, first)).to_have_count(0)
    page.mouse.down(click_count=2)  # the next job's button is now under the pointer
    page.mouse.up(click_count=2)
    button(row(page, rest[1]), "Hold").click()
    expect(page.get_by_role("status")).to_have_text(f"Held 1 job: {rest[1]}.")
    assert worker.states([first, *rest]) == ["held", "queued", "held"]


def test_enter_goes_to_the_first_job_of_the_new_list_and_a_filter_drops_the_selection(lab, page):
    first, second, third = submit(lab, lines(3), name="Überlauf")
    row(page, first).get_by_role("checkbox").check()
    let_through = hold_back_lists(page)
    page.get_by_role("searchbox").fill(f"überlauf #{third}")
    page.keyboard.press("Enter")
    expect(button(row(page, second), "Hold")).to_be_disabled()
    expect(page.get_by_role("searchbox")).to_be_focused()
    expect(page.get_by_role("group", name="Selected jobs")).to_have_count(0)
    let_through()
    expect(row(page, third).get_by_role("link")).to_be_focused()


def test_a_batch_is_retried_by_state_and_each_question_names_its_jobs(lab, web, page):
    worker, dialog = ByHand(lab.client), page.get_by_role("dialog")
    ids = submit(lab, lines(5))
    worker.finish(worker.start_next(), "failed")
    lab.client.cancel(ids[1:3])
    page.goto(f"{web.origin}/#batch=1")
    button(page, "Retry failed").click()
    button(dialog, "Retry job 1").click()
    expect(page.get_by_role("status")).to_have_text("Requeued 1 job: 1.")
    assert worker.states(ids[:3]) == ["queued", "cancelled", "cancelled"]

    button(page, "Cancel batch").click()
    expect(dialog).to_contain_text("Job 1,4-5: 3 queued.")
    button(dialog, "Cancel 3 jobs").click()
    expect(page.get_by_role("status")).to_have_text("Cancelled 3 jobs: 1,4-5.")
    batch = page.locator('[data-batch="1"]')
    for words in ("0 of 5 done", "5 cancelled"):
        expect(batch).to_contain_text(words)


def test_a_retry_from_an_old_list_does_not_run_a_success_again(lab, page):
    worker = ByHand(lab.client)
    (job,) = submit(lab, lines(1))
    worker.finish(worker.start_next(), "failed")
    expect(row(page, job).locator(".state")).to_have_text("failed")
    hold_back_lists(page)
    lab.client.retry(job)
    worker.finish(worker.start_next())
    button(row(page, job), "Retry").click()
    expect(page.get_by_role("status")).to_contain_text("is now in the state succeeded; nothing was changed")
    assert worker.states([job]) == ["succeeded"]


def test_a_filter_by_time_and_words_steers_and_exports_what_it_lists(lab, page):
    worker = ByHand(lab.client)
    old, *rest = submit(lab, lines(3))
    worker.finish(worker.start_next())
    lab.redis.hset(f"rq:job:{old}", "finished", lab.client.job(old).finished_at - 7200)
    expect(row(page, old)).to_be_visible()
    page.get_by_label("Ended since").select_option("Last hour")
    expect(row(page, old)).to_have_count(0)
    page.get_by_role("searchbox").fill("seed=2")
    expect(page.locator("tbody tr")).to_have_count(1)
    button(page, "Hold all").click()
    button(page.get_by_role("dialog"), f"Hold job {rest[1]}").click()
    expect(row(page, rest[1]).locator(".state")).to_have_text("held")
    assert worker.states(rest) == ["queued", "held"]
    with page.expect_download() as download:
        page.get_by_role("link", name="Download as CSV").click()
    assert [line.split(",")[0] for line in download.value.path().read_text("utf-8-sig").splitlines()] == [
        "id",
        str(rest[1]),
    ]


def test_the_jobs_that_go_with_a_cancel_or_a_retry_are_named_before_and_after(lab, page, monkeypatch):
    dialog, notice = page.get_by_role("dialog"), page.get_by_role("status")
    (mine,) = submit(lab, lines(1))
    with monkeypatch.context() as patch:
        patch.setattr("gpuqueue.config.user_name", lambda uid=None: "vision")
        (theirs,) = submit(lab, lines(1), after=mine)
    for action, effect in (("Cancel", "cancelled too"), ("Retry", "queued again too")):
        button(row(page, mine), action).click()
        expect(dialog).to_contain_text(f"Will be {effect}: job {theirs} of vision.")
        button(dialog, f"{action} job {mine}").click()
        expect(notice).to_contain_text(f"{effect.capitalize()}: job {theirs} of vision.")
        button(notice, "Close").click()


def test_a_selection_keeps_failed_and_cancelled_apart_and_is_what_the_csv_has(lab, page):
    worker, bar = ByHand(lab.client), page.get_by_role("group", name="Selected jobs")
    failed, cancelled, _ = submit(lab, lines(3))
    worker.finish(worker.start_next(), "failed")
    lab.client.cancel(cancelled)
    expect(row(page, cancelled).locator(".ended")).to_contain_text(":")
    for job in (failed, cancelled):
        row(page, job).get_by_role("checkbox").check()
    expect(bar.get_by_role("button")).to_have_text(["Retry failed", "Retry cancelled", "Clear"])
    with page.expect_download() as download:
        page.get_by_role("link", name="Download 2 selected as CSV").click()
    assert [line.split(",")[0] for line in download.value.path().read_text().splitlines()] == ["\ufeffid", "1", "2"]
    button(bar, "Retry failed").click()
    expect(page.get_by_role("status")).to_have_text("Requeued 1 job: 1.")
    assert worker.states([failed, cancelled]) == ["queued", "cancelled"]


def test_a_user_is_a_click_held_jobs_are_a_tab_and_a_number_opens_that_job(lab, page, monkeypatch):
    rows = page.locator("#jobs tbody tr")
    submit(lab, "python train.py --seed 3\npython train.py --lr 3\n")
    with monkeypatch.context() as patch:
        patch.setattr("gpuqueue.config.user_name", lambda uid=None: "vision")
        lab.client.hold(submit(lab, lines(1)))
    expect(rows).to_have_count(3)
    for control, undo in ((button(row(page, 3), "vision"), "user vision"), (button(page, "Held 1"), "All")):
        control.click()
        expect(rows.locator(".id")).to_have_text(["3"])
        page.locator("#jobs header").get_by_role("button", name=undo).click()
        expect(rows).to_have_count(3)
    page.get_by_role("searchbox").fill("3")
    page.keyboard.press("Enter")
    expect(rows.locator(".id")).to_have_text(["3", "1", "2"])
    expect(row(page, 3).get_by_role("link")).to_be_focused()
