"""Debian's Chromium, driven by Playwright. A test module imports the fixtures `browser` and `page`."""

import shutil
from dataclasses import dataclass, field

import pytest

from tests.support.needs import need

LAPTOP = {"width": 1280, "height": 800}


@pytest.fixture(scope="module")
def browser():
    """One per module: Playwright's event loop must end before another test starts its own."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    need(program, "chromium is not on PATH; install the system's package")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    context = browser.new_context(viewport=LAPTOP)
    yield context.new_page()
    context.close()


@dataclass
class Traffic:
    requests: list = field(default_factory=list)
    """Every address asked for, except data: and blob: ones."""
    errors: list = field(default_factory=list)
    """Console errors and uncaught exceptions."""


def watch(page):
    traffic = Traffic()
    page.on("request", lambda r: r.url.startswith(("data:", "blob:")) or traffic.requests.append(r.url))
    page.on("console", lambda message: message.type != "error" or traffic.errors.append(message.text))
    page.on("pageerror", lambda error: traffic.errors.append(str(error)))
    return traffic


def type_over(field, text):
    """With real keys, which `fill` does not press: the page's key handlers get their chance to interfere."""
    field.click()
    field.press("ControlOrMeta+a")
    field.press("Backspace")
    field.press_sequentially(text)


def choose(menu, label):
    """Opens a select element, and picks that option with the keys."""
    place = menu.locator("option").all_inner_texts().index(label)
    menu.click()
    for key in ("Home", *["ArrowDown"] * place, "Enter"):
        menu.page.keyboard.press(key)
