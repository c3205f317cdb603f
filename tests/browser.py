"""What the tests in a real browser, and the README's picture, share."""

import shutil

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-gpu"]


def launch(playwright):
    return playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


def row(page, job):
    return page.locator(f'tr[data-job="{job}"]')


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)
