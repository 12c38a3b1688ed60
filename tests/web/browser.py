"""The Chromium that is on PATH, driven by Playwright."""

import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.shared import missing

PATIENCE_MS = 60_000
# Without them Chromium calls its maker's hosts as it starts.
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@contextmanager
def chromium():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None:
        missing("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


class Visit:
    """One tab. It notes all that the page complains of and every address that it asks for."""

    def __init__(self, browser, **device):
        self.context = browser.new_context(**device)
        # The page is drawn again on each new minute, which would fall between two steps now and then.
        self.context.add_init_script("Date.now = () => 0")
        self.page = self.context.new_page()
        self.page.set_default_timeout(PATIENCE_MS)
        self.main = self.page.locator("main")
        self._heard, self._excused, self.addresses, self.base = [], [], [], None
        self.page.on("console", lambda message: self._heard.append(message.text))
        self.page.on("pageerror", lambda error: self._heard.append(str(error)))
        self.page.on("request", lambda request: self.addresses.append(request.url))

    def open(self, base, place=""):
        self.base = base
        self.page.goto(f"{base}/#/{place}")

    def link(self, name):
        return self.main.get_by_role("link", name=name).first

    def cell(self, name):
        return self.main.locator(f'.cells a[aria-label^="{name},"]')

    def card(self, title):
        return self.main.locator(".card", has=self.page.get_by_role("heading", name=title, exact=True))

    def tile(self, title):
        return self.main.locator(".tiles div", has=self.page.get_by_text(title, exact=True))

    def rows(self):
        return [row.locator("td").all_inner_texts() for row in self.main.locator("tbody tr").all()]

    def excuse(self, words):
        """Chromium reports every refused request itself, and the page goes on asking until it is closed."""
        self._excused.append(words)

    @property
    def complaints(self):
        return [each for each in self._heard if not any(re.search(words, each) for words in self._excused)]
