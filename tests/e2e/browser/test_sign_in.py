"""A sign-in reaches the dashboard's own tabs and links, and nothing else."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect


def test_another_port_of_the_host_gets_nothing(web, page):
    sent = []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            sent.append(self.headers)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as neighbour:
        threading.Thread(target=neighbour.serve_forever).start()
        try:
            tab = page.context.new_page()
            tab.goto(f"http://127.0.0.1:{neighbour.server_port}/")
        finally:
            neighbour.shutdown()
    assert sent and not any(name in headers for headers in sent for name in ("Cookie", "Authorization"))
    assert tab.evaluate("localStorage.length") == 0 and page.context.cookies() == []
    assert page.context.request.get(f"{web.origin}/api/cluster").status == 401


def test_a_link_to_a_job_opens_in_a_new_tab_and_its_download_needs_no_page(lab, web, page):
    lab.add("a")
    (job,) = lab.client.wait(lab.client.submit(["echo", "hello"], gpus=0))
    tab = page.context.new_page()
    tab.goto(f"{web.origin}/#job={job.id}")
    expect(tab.locator(".log")).to_have_text("hello")
    link = tab.get_by_role("link", name="Download").get_attribute("href")
    assert web.token not in link and web.get(f"/{link}", {}).body == b"hello\n"


def test_a_link_to_a_job_is_followed_after_signing_in(lab, web, browser):
    job = lab.client.submit(["echo", "hello"], name="the-one-in-the-link")
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{web.origin}/#job={job.id}")
        page.get_by_label("Token").fill(web.token)
        page.keyboard.press("Enter")
        expect(page.locator("#job")).to_contain_text("the-one-in-the-link")


def test_the_token_box_takes_the_whole_printed_line_but_no_other_link(lab, web, browser):
    printed = next(line for line in lab.log("web").splitlines() if "?token=" in line)
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(web.origin)
        page.get_by_label("Token").fill(f"{web.origin}/?token=%zz")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_be_visible()
        page.get_by_label("Token").fill(printed)
        page.keyboard.press("Enter")
        expect(page.locator(".top")).to_be_visible()
