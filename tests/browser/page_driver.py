"""What a user does with the page, and sees on it."""

import time

from moesaic_server import PATIENCE
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

# The browser resolves this name to the tests' own host, and does not trust it as it trusts localhost.
LAN_NAME = "lan.test"


class Page:
    def __init__(self, browser):
        self.browser = browser

    def open(self, url, status="Ready"):
        self.browser.get(url)
        self.wait_for("#status", status)

    def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def click(self, selector, index=0):
        """Counts only the elements that are shown."""
        found = self.browser.find_elements(By.CSS_SELECTOR, selector)
        [element for element in found if element.is_displayed()][index].click()

    def evaluate(self, expression):
        return self.browser.execute_script(f"return {expression}")

    def texts(self, selector):
        """Returns the texts of the elements that are shown."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter((element) => element.checkVisibility()).map((element) => element.innerText)"""
        return self.browser.execute_script(script, selector)

    def wait_for(self, selector, words=""):
        deadline = time.monotonic() + PATIENCE
        while not any(words in text for text in self.texts(selector)):
            assert time.monotonic() < deadline, f"no {words!r} in {selector}: {self.texts('body')[0]:.2000}"
            time.sleep(0.05)

    def press(self, *keys, holding=None):
        """Types wherever the focus is."""
        actions = ActionChains(self.browser)
        if holding:
            actions.key_down(holding).send_keys(*keys).key_up(holding).perform()
        else:
            actions.send_keys(*keys).perform()

    def configure(self, *, example_tools=False, **fields):
        self.find("#open-settings").click()
        if example_tools:
            self.find("[name=example]").click()
        for name, value in fields.items():
            self.find(f"#settings [name={name}]").send_keys(str(value))
        self.find("#settings .primary").click()

    def send(self, text):
        self.find("#message").send_keys(text, Keys.ENTER)

    def ask(self, text):
        self.send(text)
        self.wait_for("#send")

    def draft(self):
        return self.find("#message").get_property("value")
