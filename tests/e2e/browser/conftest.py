import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser import CHROMIUM, launch
from tests.e2e.test_dashboard import Dashboard

expect.set_options(timeout=30_000)


def pytest_itemcollected(item):
    item.add_marker("slow")


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def web(lab):
    return Dashboard(lab, token=None)


@pytest.fixture
def page(browser, web):
    """Signed in. Any script error, breach of the content policy or request to another place fails the test."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(web.origin) or faults.append(request.url))
        page.goto(f"{web.origin}/?token={web.token}")
        expect(page.locator(".top")).to_be_visible()
        yield page
    assert not faults
