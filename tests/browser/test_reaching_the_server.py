"""Keys, TLS, prefixes, and a server that goes away."""

import ssl
import subprocess

from moesaic_server import CHECKPOINTS, HOST, Server
from selenium.webdriver import Keys

MODEL = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
WHO = "你是谁？"


def test_a_key_over_tls_under_a_root_path(page, tmp_path):
    certificate, key = tmp_path / "server.crt", tmp_path / "server.key"
    command = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=server -addext subjectAltName=IP:{HOST}"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    flags = ["--ssl-certfile", certificate, "--ssl-keyfile", key, "--root-path", "/llm"]

    with Server(
        MODEL, *flags, "--api-key", "密钥-1", tls=ssl.create_default_context(cafile=certificate)
    ) as server:
        page.open(server.url + "/llm", status="Needs a key")
        page.press("wrong", Keys.ENTER)
        page.wait_for("#key-prompt", "refused that API key")
        page.press("密钥-1", Keys.ENTER)
        page.wait_for("#status", "Ready")
        page.wait_for("#requests", "running")
        page.configure(temperature=0)
        page.ask(WHO)
        page.wait_for(".content", "小模型")

        page.open(server.url + "/llm/")  # the tab remembers the key
        assert page.texts("#key-form") == []
        assert server.log().count(" 401\n") == 2
        assert '"POST /llm/v1/chat/completions" 200' in server.log()


def test_nothing_comes_from_outside_the_prefix(page, proxy):
    page.open(proxy.url)
    page.wait_for("#requests", "running")
    addresses = page.evaluate("performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert proxy.url + "page/main.js" in addresses
    assert [address for address in addresses if not address.startswith(proxy.url)] == []
    assert page.texts(".unless-styled") == []


def test_a_prefix_without_its_slash_is_explained(page, proxy):
    page.browser.get(proxy.url.removesuffix("/"))
    page.wait_for(".unless-styled", "must end with a slash")
    page.browser.get_log("browser")  # which lists the missing files


def test_chat_works_where_a_proxy_withholds_the_metrics(page, proxy):
    proxy.canned["/metrics"] = 403, "no"
    page.open(proxy.url)
    page.wait_for("#requests", "No metrics: Forbidden (HTTP 403)")
    page.configure(max_tokens=5)
    page.ask(WHO)
    page.wait_for(".reply .note", "Cut off at the limit: 5 tokens")


def test_a_server_that_goes_away_and_comes_back(page):
    with Server(MODEL, "--served-model-name", "first") as first:
        page.open(first.url)
    page.wait_for("#outage", "The server does not answer")
    page.wait_for("#requests", "No metrics")
    page.ask(WHO)
    page.wait_for("#chat-error", "The server does not answer")
    assert (page.texts("#status"), page.draft()) == (["Unavailable"], WHO)

    with Server(MODEL, "--served-model-name", "second", "--port", first.port):
        page.wait_for("#status", "Ready")
        page.wait_for("#requests", "0 running")
        page.configure(temperature=0)
        page.find("#send").click()
        page.wait_for(".content", "小模型")
        assert page.texts("#model, #outage, #chat-error") == ["second"]


def test_an_error_event_ends_a_reply(page, proxy):
    flags = ["--shutdown-timeout", 0, "--max-model-len", 100_000, "--threads", 1]
    with Server(MODEL, *flags, env={"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"}) as leaving:
        proxy.upstream, proxy.added_fields = leaving, {"ignore_eos": True, "temperature": 0}
        page.open(proxy.url)
        page.send(WHO)
        page.wait_for(".content", "小模型")
    page.wait_for("#chat-error", "shutting down")
    assert page.texts(".reply .note") == ["Incomplete"]
