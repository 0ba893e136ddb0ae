import os
import shutil

import pytest
from moesaic_server import CHECKPOINTS, HOST, Server
from page_driver import LAN_NAME, Page
from prefix_proxy import PrefixProxy
from selenium import webdriver
from selenium.webdriver.chrome.service import Service


@pytest.fixture(scope="session")
def browser():
    options = webdriver.ChromeOptions()
    options.add_argument("--headless=new")
    options.add_argument("--disable-dev-shm-usage")
    options.add_argument("--no-proxy-server")
    options.add_argument(f"--host-resolver-rules=MAP {LAN_NAME} {HOST}, MAP * ~NOTFOUND, EXCLUDE {HOST}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root otherwise
    options.accept_insecure_certs = True  # the test's certificate is self-signed
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    options.ignore_local_proxy_environment_variables()
    with webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options) as driver:
        yield driver


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, or the page breaks its own security policy."""
    driven = Page(browser)
    driven.resize(1280, 800)
    driven.prefer("light")
    yield driven
    browser.get("about:blank")
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


@pytest.fixture(scope="session")
def qwen():
    """The context is so long that a reply which ignores the end token outlasts any test."""
    flags = ["--reasoning-parser", "qwen3", "--tool-call-parser", "hermes", "--enable-auto-tool-choice"]
    flags += ["--served-model-name", "tiny", "--max-model-len", 100_000, "--threads", 1]
    model = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
    with Server(model, *flags, env={"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"}) as started:
        yield started


@pytest.fixture
def proxy(qwen):
    with PrefixProxy(qwen) as started:
        yield started


@pytest.fixture
def chat(page, proxy):
    page.open(proxy.url)
    page.configure(temperature=0, max_tokens=120)
    return page
