import os

import pytest
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

import chromium
from kernelgate.render.output import prepare_output, write_report


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, folder, scheme="light", width=1200, scripts=True):
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        self.driver.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": not scripts})
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        self.driver.get((folder / "report.html").as_uri())
        self.until(lambda: not scripts or not self.all("form[hidden]"))

    def show(self, shop, report, scheme="light", width=1200):
        write_report(report, prepare_output(shop.folder))
        self.open(shop.folder, scheme, width)

    def until(self, holds):
        WebDriverWait(self.driver, 60, 0.05).until(lambda _: holds())

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def texts(self, selector):
        """Only the elements that can be seen count."""
        return [" ".join(each.text.split()) for each in self.all(selector) if each.text]

    def press(self, *keys):
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()

    @property
    def focus(self):
        return self.driver.switch_to.active_element.get_attribute("aria-label")


@pytest.fixture(scope="session")
def driver():
    if not chromium.is_installed():
        (pytest.fail if os.environ.get("KERNELGATE_TEST_BROWSER") else pytest.skip)(chromium.ADVICE)
    with chromium.start() as made:
        yield made


@pytest.fixture
def browser(driver):
    yield Browser(driver)
    # A script's error would be here, and so would anything that the page tried to fetch.
    assert driver.get_log("browser") == []
