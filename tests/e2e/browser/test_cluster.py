"""What the page says of GPUs, nodes and batches is so, in a small lab and a large one."""

import signal
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from gpuqueue.model.gpus import Claim, Process
from tests.browser import button
from tests.by_hand import ByHand, lines, submit
from tests.integration.test_overview import advertise, card, fall_silent, wait_for_two_nodes

# Each visible text whose colour stands out from its background by less than WCAG's 4.5 to 1.
FAINT_TEXTS = """() => {
    const pen = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
    const paint = (colour) => ((pen.fillStyle = colour), pen.fillRect(0, 0, 1, 1));
    const light = () => [0.2126, 0.7152, 0.0722].reduce((sum, weight, i) => {
        const value = pen.getImageData(0, 0, 1, 1).data[i] / 255;
        return sum + weight * (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
    }, 0.05);
    const behind = (box) => box && (behind(box.parentElement), paint(getComputedStyle(box).backgroundColor));
    return [...document.querySelectorAll("body *:not(:disabled)")].filter((box) => {
        if (!box.checkVisibility() || ![...box.childNodes].some((part) => part.data?.trim())) return false;
        const back = (behind(box), light()), front = (paint(getComputedStyle(box).color), light());
        return Math.max(back, front) / Math.min(back, front) < 4.5;
    }).map((box) => box.textContent);
}"""


def tile(page, label):
    return page.locator(".tile", has_text=label)


def test_room_is_what_my_next_job_could_get_rounded_down(lab, page):
    job = Claim("key", "vision", 1024, job=9, used_mib=1024)
    advertise(lab, "drained", [card("drained")])
    lab.run("drain", "drained")
    advertise(lab, "full", [card("full", free_mib=23552, claims=(job,))], jobs_per_gpu=1)
    advertise(lab, "theirs", [card("theirs")], user="vision")
    advertise(lab, "small", [card("small", free_mib=8440, outsiders=True)])
    expect(tile(page, "Most room")).to_contain_text("7.9 GiB")
    expect(tile(page, "Most room")).to_contain_text("on small:0")
    expect(tile(page, "GPUs in use")).to_contain_text("0 idle, 1 not for me, 1 drained")
    expect(page.locator(".figure.room")).to_have_text(["draining", "at job limit", "7.9 of 24 GiB", "not my worker"])
    assert "there is room" in lab.client.submit(["true"], mem="7.9G").reason


def test_slices_stand_under_their_card_and_only_they_count_as_gpus(lab, page):
    whole = card("a", name="NVIDIA H100", problem="it is cut into MIG slices", sliced=True)
    slices = [card("a", index, name=f"NVIDIA H100 MIG {index}g.24gb", parent=0) for index in (2, 3)]
    advertise(lab, "a", [whole, card("a", 1), *slices])
    expect(page.locator(".gpu .model")).to_have_text(["H100", "MIG 2g.24gb", "MIG 3g.24gb", "Test"])
    expect(page.locator(".gpu .bar").first).to_have_text("cut into MIG slices, which take the jobs")
    expect(page.locator(".gpu .bad")).to_have_count(0)
    expect(tile(page, "GPUs in use")).to_contain_text("0 of 3")
    assert "MIG 2g.24gb" in lab.run("ls").stdout


def test_the_jobs_of_a_silent_node_stay_as_unknown(lab, page):
    worker = ByHand(lab.client)
    (job,) = submit(lab, lines(1))
    worker.start_next()
    lab.redis.zadd("gq:beats", {worker.node.id: 1})
    expect(page.get_by_role("region", name="Who uses what")).to_contain_text("1 job unknown")
    page.locator(".gpu").get_by_role("link", name="unknown").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(f"Job {job}")


@pytest.mark.parametrize("frozen", ["redis", "dashboard"])
def test_a_freeze_is_shown_before_any_request_has_failed(lab, web, page, frozen):
    process, pulse = lab.server if frozen == "redis" else web.process, page.locator(".pulse")
    page.clock.install()
    page.reload()
    expect(pulse).to_have_text("Live")
    process.send_signal(signal.SIGSTOP)
    page.clock.run_for(5000)
    expect(pulse).to_have_text("Stale")
    expect(page.get_by_role("alert")).to_contain_text("This is how things stood at")
    process.send_signal(signal.SIGCONT)
    expect(pulse).to_have_text("Live")


def test_sixteen_nodes_fit_one_screen_in_order_and_every_batch_can_be_reached(lab, page):
    names = [f"gpu{number}" for number in range(1, 17)]
    for name in reversed(names):
        advertise(lab, name, [card(name, index) for index in range(8)])
    for number in range(23):
        lab.client.submit(["true"], name=f"resnet50-imagenet-baseline-with-a-long-name-{number}")
    expect(page.locator(".small-node .name")).to_have_text(names)
    expect(page.locator(".cells").last).to_be_in_viewport(ratio=1)
    page.get_by_role("link", name="gpu12").click()
    expect(page.locator('.node[data-node="gpu12"]')).to_be_in_viewport()

    for first in (11, 21):
        button(page, "Next").click()
        expect(page.locator(f'[data-batch="{first}"]')).to_be_visible()
    last = page.locator('[data-batch="23"] .link:not(.user)')
    assert last.evaluate("name => name.scrollWidth <= name.clientWidth")
    last.click()
    expect(page.locator("tbody tr")).to_have_count(1)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_stands_out_from_its_background(lab, web, page, scheme):
    page.emulate_media(color_scheme=scheme)
    job = Claim("key", "vision", 9000, job=9, used_mib=8000)
    worker = advertise(lab, "a", [card("a", free_mib=9000, claims=(job,)), card("a", 1, problem="it is lost")])
    fall_silent(lab, advertise(lab, "late", [card("late")]), is_offline=False)
    ids = submit(lab, lines(6))
    worker.finish(worker.start_next())
    worker.finish(worker.start_next(), "failed", reason="ValueError")
    worker.start_next()
    lab.client.hold(ids[3])
    lab.client.cancel(ids[4])
    expect(page.locator("tbody .state.cancelled")).to_be_visible()
    expect(page.locator(".batches .toned")).to_have_count(2)
    page.get_by_label("Select all listed").check()
    assert page.evaluate(FAINT_TEXTS) == []
    button(page, "Overview").click()
    expect(page.locator(".small-node.trouble")).to_have_count(2)
    assert page.evaluate(FAINT_TEXTS) == []
    page.goto(f"{web.origin}/#job={ids[1]}")
    expect(page.locator(".attempts .state")).to_have_text("failed")
    assert page.evaluate(FAINT_TEXTS) == []


def test_the_labs_rules_and_a_jobs_options_are_shown(lab, web, page):
    advertise(lab, "a", [card("a"), card("a", 1)])
    lab.run("limit", "--gpus", 2, "--max-time", "2d")
    lab.run("drain", "a:1", "--reason", "bad fan")
    job = lab.client.submit(["true"], time_limit="8h", resumable=True, grace="90s").id
    expect(page.get_by_text("Limits: 2 GPUs per user; time limits up to 2d")).to_be_visible()
    expect(page.locator(".node .note")).to_have_text("GPU 1 is drained: bad fan")
    expect(page.locator(".figure.room")).to_have_text(["job starting", "closed"])
    page.goto(f"{web.origin}/#job={job}")
    for option in ("--time-limit 8h", "--resumable", "--grace 90s"):
        expect(page.get_by_role("region", name="Facts")).to_contain_text(option)


def test_on_a_phone_sixteen_nodes_fit_one_screen_with_trouble_first_and_a_tap_opens_one(lab, web, page):
    page.set_viewport_size({"width": 375, "height": 667})
    unusual = {"gpu2": {"util": 100, "outsiders": True, "busy": True}, "gpu14": {"problem": "it is lost"}}
    names = [f"gpu{number}" for number in range(1, 17)]
    workers = {n: advertise(lab, n, [card(n, index, **unusual.get(n, {})) for index in range(8)]) for n in names}
    lab.run("drain", "gpu3")
    for name, is_offline in (("gpu3", True), ("gpu15", False), ("gpu16", True)):
        fall_silent(lab, workers[name], is_offline)
    states = ["offline", "broken", "no heartbeat", "room 24.0 GiB", "compute full", "drained, off"]
    expect(page.locator(".small-node:nth-child(-n + 6) .node-state")).to_have_text(states)
    expect(page.locator(".cells").last).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    signs = page.get_by_label("Legend").locator("li:has(.sign)")
    expect(signs).to_have_text(["Room", "Compute full", "Drained", "Broken", "No answer"])

    page.get_by_role("link", name="gpu14").click()
    expect(page.locator(".node .link")).to_have_text(["gpu14"])
    assert page.url == f"{web.origin}/#node=gpu14"
    page.reload()
    expect(page.locator(".node .bar").first).to_have_text("unavailable: it is lost")
    page.go_back()
    expect(page.locator(".small-node")).to_have_count(16)


def test_a_tap_shows_the_owner_size_and_command_of_each_outside_process(lab, page):
    processes = (Process(41, 300, "vision", "python <b>eval.py"), Process(7, 180, "gdm", "Xorg", graphics=True))
    worker = advertise(lab, "a", [card("a", free_mib=24096, outsiders=True, processes=processes)])
    page.get_by_text("Outside the queue: vision, desktop").click()
    advertise(lab, "a", [replace(worker.node.gpus[0], util=7)])
    expect(page.locator(".figure.util")).to_have_text("7%")  # what was opened stays open
    rows = ["vision 300 MiB python <b>eval.py (pid 41)", "gdm 180 MiB Xorg (desktop, pid 7)"]
    assert [" ".join(text.split()) for text in page.locator(".outsiders tr").all_inner_texts()] == rows
    expect(page.locator(".outsiders tr").first).to_be_visible()


def test_the_room_is_that_of_the_user_whom_the_viewer_chose_last(lab, page):
    advertise(lab, "a", [card("a")], user="vision")
    expect(page.locator(".figure.room")).to_have_text("not my worker")
    page.get_by_label("Room for").select_option("vision")
    expect(page.locator(".figure.room")).to_have_text("all 24 GiB")
    page.reload()
    expect(tile(page, "Most room")).to_contain_text("24.0 GiB")


def test_a_kept_gpu_and_a_drain_are_shown_with_their_times_in_the_viewers_zone(lab, web, browser):
    job, free_at = wait_for_two_nodes(lab)
    advertise(lab, "c", [card("c", total_mib=12288, used_mib=0, free_mib=12288)])
    lab.run("drain", "c", "--at", "20d")
    zone = ZoneInfo("Asia/Kathmandu")
    with browser.new_context(timezone_id=zone.key) as context:
        page = context.new_page()
        page.goto(f"{web.origin}/?token={web.token}")
        kept = page.locator('[data-node="a"] .kept')
        expect(kept).to_contain_text(f"Kept for job {job}")
        expect(kept).to_contain_text(f"{datetime.fromtimestamp(free_at, zone):%H:%M}")
        expect(tile(page, "GPUs in use")).to_contain_text("1 idle, 1 kept")
        expect(tile(page, "Most room")).to_contain_text("on c:0, up to 19d23h")
        drain_at = datetime.fromtimestamp(lab.node("c")["drain_at"], zone)
        expect(page.locator('[data-node="c"] .note')).to_contain_text(f"{drain_at:%Y-%m-%d %H:%M}")
