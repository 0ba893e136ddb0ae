"""Downloads over a network that fails, credentials, and what the user sees meanwhile."""

import os
import pty
import ssl
import subprocess
from contextlib import closing
from dataclasses import replace

import pytest
from hub_user import BINARY, User
from mock_hub import CHECKPOINT, MODEL, WEIGHTS, MockHub, Reply


def cut_after(count):
    return lambda reply: replace(reply, cut_after=count)


def pause_after(count, seconds):
    return lambda reply: replace(reply, pause=(count, seconds))


def test_retries_go_on_for_as_long_as_each_gets_further(user, hub):
    hub.faults[WEIGHTS] = [cut_after(1000)] * 6
    assert user.has_model(user.download())
    assert hub.weight_ranges() == [None] + [f"bytes={1000 * cuts}-" for cuts in range(1, 7)]


def test_a_later_run_resumes(user, hub):
    hub.faults[WEIGHTS] = [cut_after(5000)] + [cut_after(0)] * 4
    assert "run the command again to resume" in user.refusal()
    assert not user.blob(WEIGHTS).exists()
    assert user.blob(WEIGHTS, ".incomplete").stat().st_size == 5000
    hub.storage.requests.clear()
    assert user.has_model(user.download())
    assert hub.weight_ranges() == ["bytes=5000-"]


def test_a_server_that_cannot_resume_starts_over(user, hub):
    hub.resumes = False
    hub.faults[WEIGHTS] = [cut_after(5000)]
    assert user.has_model(user.download())


def test_a_busy_servers_error_page_stays_out_of_the_file(user, hub):
    hub.faults[WEIGHTS] = [cut_after(5000), lambda _: Reply(503, b"Try later"), lambda _: Reply(429, b"Slow")]
    assert user.has_model(user.download())
    assert hub.weight_ranges() == [None] + ["bytes=5000-"] * 3


def test_a_stalled_transfer_is_resumed(user, hub):
    hub.faults[WEIGHTS] = [pause_after(5000, 600)]
    assert user.has_model(user.download(HF_HUB_DOWNLOAD_TIMEOUT="1"))
    assert "bytes=5000-" in hub.weight_ranges()


@pytest.mark.parametrize("size", [5000, 50_000_000], ids=["short", "too long"])
def test_a_wrong_partial_file_is_replaced(user, size):
    user.blob(WEIGHTS, ".incomplete").write_bytes(bytes(size))
    assert user.has_model(user.download())


@pytest.mark.parametrize("name", [WEIGHTS, "config.json"])
def test_a_damaged_file_never_gets_its_name(user, hub, name):
    hub.faults[name] = [lambda reply: replace(reply, body=reply.body[::-1])]
    assert f"{name} arrived damaged" in user.refusal()
    assert not user.blob(name).exists()
    assert user.has_model(user.download())


def test_a_file_longer_than_listed_is_refused(user, hub):
    hub.faults[WEIGHTS] = [lambda reply: replace(reply, body=reply.body + b"more")]
    assert "sends more than" in user.refusal()
    assert not user.blob(WEIGHTS).exists()


def test_huge_timeouts_are_accepted(user):
    assert user.has_model(user.download(HF_HUB_ETAG_TIMEOUT="1500000000", HF_HUB_DOWNLOAD_TIMEOUT="9" * 30))


@pytest.mark.parametrize(("variables", "token"), [({}, "from-file"), ({"HF_TOKEN": "from-env"}, "from-env")])
def test_the_token_goes_to_the_hub_and_no_further(user, hub, variables, token):
    user.cache.mkdir(parents=True)
    (user.cache.parent / "token").write_text("from-file\n")
    user.download(**variables)
    assert {request.authorization for request in hub.api.requests} == {f"Bearer {token}"}
    assert {request.authorization for request in hub.storage.requests} == {None}


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "CURL_CA_BUNDLE"])
def test_a_private_certificate_is_trusted_only_when_named(tmp_path, variable):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with closing(MockHub(tls)) as hub:
        user = User(tmp_path, hub)
        assert "certificate" in user.refusal()
        assert user.has_model(user.download(**{variable: str(certificate)}))


@pytest.mark.parametrize(("disabled", "shown"), [("0", True), ("1", False)])
def test_a_terminal_gets_a_bar(user, hub, disabled, shown):
    hub.faults[WEIGHTS] = [pause_after(5000, 0.3)]
    screen, terminal = pty.openpty()
    process = user.start(stderr=terminal, HF_HUB_DISABLE_PROGRESS_BARS=disabled)
    user.finish(process)
    written = os.read(screen, 1 << 16).decode()
    os.close(terminal)
    os.close(screen)
    assert process.returncode == 0
    assert ("\r\x1b[K[" in written and "% of" in written) == shown


def test_a_log_gets_plain_lines(user, hub):
    hub.faults[WEIGHTS] = [pause_after(5000, 5.2)]
    user.download()
    assert len([line for line in user.log.splitlines() if WEIGHTS in line and "% of" in line]) == 1
    assert "\x1b" not in user.log


def test_flags_override_the_token_and_the_cache(user, hub):
    folder = user.download(MODEL, "--hf-token", "from-flag", "--download-dir", "here", HF_TOKEN="from-env")
    assert folder.is_relative_to(user.home / "here")
    assert {request.authorization for request in hub.api.requests} == {"Bearer from-flag"}


def test_a_tokenizer_is_fetched_without_weights(user, hub):
    hub.revisions = {"v2"}
    command = [BINARY, "chat", CHECKPOINT, "--tokenizer", MODEL, "--tokenizer-revision", "v2"]
    subprocess.run(command, env=user.environment, input=b"", capture_output=True, check=True)
    assert set(hub.fetched()) == {"config.json", "tokenizer.json", "tokenizer_config.json"}
    assert "no complete copy" in user.refusal(MODEL, "--revision", "v2", HF_HUB_OFFLINE="1")
