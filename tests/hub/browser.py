"""Headless Chromium, the size of a phone unless a test says otherwise."""

import contextlib
import os

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

from tests.support.processes import wait_for
from tests.support.tools import tool

WIDTH = 390
_FLAGS = (
    "--headless=new",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--disable-dev-shm-usage",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@contextlib.contextmanager
def phone():
    options = webdriver.ChromeOptions()
    options.binary_location = tool("chromium")
    for flag in (*_FLAGS, *(["--no-sandbox"] if os.geteuid() == 0 else [])):
        options.add_argument(flag)
    screen = {"width": WIDTH, "height": 844, "pixelRatio": 2}
    options.add_experimental_option("mobileEmulation", {"deviceMetrics": screen})
    options.accept_insecure_certs = True  # that of a test's own proxy
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, Service(tool("chromedriver"))) as browser:
        yield browser


def text_of(browser, selector):
    return browser.find_element(By.CSS_SELECTOR, selector).text


def texts_of(browser, selector):
    return [each.text for each in browser.find_elements(By.CSS_SELECTOR, selector)]


def type_in(browser, selector, text):
    browser.find_element(By.CSS_SELECTOR, selector).send_keys(text)


def look_like(browser, width=WIDTH, scheme="light"):
    screen = {"width": width, "height": 844, "deviceScaleFactor": 1, "mobile": width <= WIDTH}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})


def press(browser, selector):
    with next_page(browser):
        browser.find_element(By.CSS_SELECTOR, selector).click()


@contextlib.contextmanager
def next_page(browser):
    """Wait for the page that the block leads to."""
    browser.execute_script("window.left = true")
    yield
    arrived = "return !window.left && document.readyState == 'complete'"
    wait_for(lambda: browser.execute_script(arrived), "the next page")


def sign_in(browser, token):
    browser.find_element(By.ID, "token").send_keys(token)
    press(browser, "main button")


def visit(browser, hub, token, path="/"):
    browser.delete_all_cookies()
    browser.get(hub.url + path)
    sign_in(browser, token)


# Text whose contrast is under WCAG's 4.5, and controls that are too small or have no label.
_FLAWS = """
const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(each => each / 255)
  .map(each => each <= .04045 ? each / 12.92 : ((each + .055) / 1.055) ** 2.4)
  .reduce((sum, each, n) => sum + each * [.2126, .7152, .0722][n], .05);
const ground = node => (colour => colour == 'rgba(0, 0, 0, 0)' ? ground(node.parentNode) : colour)(
  getComputedStyle(node).backgroundColor);
const shown = selector => [...document.querySelectorAll(selector)].filter(e => e.offsetHeight);
const faint = shown('body *').filter(each => {
  const ratio = light(getComputedStyle(each).color) / light(ground(each));
  return Math.max(ratio, 1 / ratio) < 4.5;
});
const small = shown('button, .button, input, select, summary, header a, #tally a')
  .filter(each => each.offsetHeight < 44);
const unlabelled = shown('input, select, textarea').filter(each => !each.labels.length);
return [...faint, ...small, ...unlabelled].map(each => each.outerHTML.slice(0, 100));
"""


def assert_well_made(browser):
    """On a phone and a desktop, light and dark."""
    run = browser.execute_script
    for width, scheme in ((1280, "light"), (320, "dark"), (WIDTH, "light")):
        look_like(browser, width, scheme)
        assert run("return innerWidth") == width
        assert run("return document.documentElement.scrollWidth") <= width
        assert run(f"return matchMedia('(prefers-color-scheme: {scheme})').matches")
        assert run(_FLAWS) == []
    assert len(texts_of(browser, "h1")) == 1
    assert run("return performance.getEntriesByType('resource').length") == 0
    assert run("return document.querySelectorAll('script, img').length") == 0
    assert run("return getComputedStyle(document.body).margin") == "0px"  # the style is allowed
    assert [each for each in browser.get_log("browser") if each["source"] != "network"] == []
