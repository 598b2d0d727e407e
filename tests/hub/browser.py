"""Headless Chromium, the size of a phone."""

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
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, Service(tool("chromedriver"))) as browser:
        yield browser


def text_of(browser, selector):
    return browser.find_element(By.CSS_SELECTOR, selector).text


def press(browser, selector):
    """Click, and wait for the page that it leads to."""
    browser.execute_script("window.left = true")
    browser.find_element(By.CSS_SELECTOR, selector).click()
    arrived = "return !window.left && document.readyState == 'complete'"
    wait_for(lambda: browser.execute_script(arrived), "the next page")


def sign_in(browser, token):
    browser.find_element(By.ID, "token").send_keys(token)
    press(browser, "main button")
