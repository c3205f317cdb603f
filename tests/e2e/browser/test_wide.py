"""A job across nodes, on the page and in the metrics."""

from playwright.sync_api import expect

from tests.browser import row
from tests.lab import until
from tests.wide import Wide


def test_the_page_and_the_metrics_show_each_rank_with_its_cores_host_memory_and_log(lab, web, page):
    for node in "ab":
        lab.add(node, "24G", "--cpus=8", "--ram=3G")
    wide = Wide(lab, cpus=3, ram="1G").started()
    expect(row(page, wide.id)).to_contain_text("a:0 b:0")
    expect(page.locator(".node .host").last).to_have_text("Free: 5 of 8 cores, 2 of 3 GiB of host memory")
    wanted = {"cores": 8, "cores_room": 5, "memory_room_bytes": 2 * 1024**3, "ranks": 1}
    until(lambda: {name: web.series()[f"gpuqueue_node_{name}", "b"] for name in wanted} == wanted)

    row(page, wide.id).get_by_role("link").click()
    expect(page.get_by_role("region", name="Facts")).to_contain_text("1.0 GiB reserved")
    output = page.get_by_role("region", name="Output")
    expect(output).to_have_text("wide0 begins")
    page.get_by_label("Rank").select_option("1")
    expect(output).to_have_text("wide1 begins")
