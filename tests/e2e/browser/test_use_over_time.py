"""The page's plot of use over time."""

import time

from playwright.sync_api import expect

from gpuqueue.model.usage import DAY_S, Figure, GpuState, date_of, day_of
from gpuqueue.store import usage
from gpuqueue.store.usage import Span


def test_a_day_shows_each_gpu_once_and_its_period_can_be_downloaded(lab, page):
    panel = page.get_by_role("region", name="Use over time")
    expect(panel).to_contain_text("No GPU time in this period.")
    today = day_of(time.time())
    last_day = today - date_of(today).day
    zero = last_day * DAY_S
    spans = [Span("GPU-a", GpuState.COMPUTING, "", zero, zero + 3 * 3600)]
    spans += [Span("GPU-a", Figure.OUTSIDE, user, zero + 3 * 3600, zero + 5 * 3600) for user in ("bo", "cy")]
    spans += [Span("GPU-a", GpuState.OUTSIDE, "", zero + 3 * 3600, zero + 5 * 3600)]
    spans += [Span("GPU-a", GpuState.FREE, "", zero + 5 * 3600, zero + 20 * 3600)]
    usage.add_spans(lab.client.connection, "id-a", "a", {}, spans)

    panel.get_by_label("Period").select_option("Last month")
    for part, text in {"computing": "3 h", "held": "0 h", "outside": "2 h", "free": "15 h"}.items():
        expect(panel.locator(f".{part} .u-value")).to_have_text(text)
    expect(panel).to_contain_text("in use for 25% of their time online")
    with page.expect_download() as download:
        panel.get_by_role("link", name="CSV by user").click()
    assert download.value.suggested_filename.endswith(f"-to-{date_of(last_day)}.csv")
    assert download.value.path().read_text().splitlines()[1].startswith('"bo",0.0,0.0,0.0,2.0,')
