"""API keys, the default host, CORS and TLS."""

import socket
import ssl
import subprocess

import pytest
from moesaic_server import BINARY, CHECKPOINTS, HOST, PATIENCE, Server, environment, run, wait_until

MODEL = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
PATH = "/v1/completions"
SHORT = {"prompt": "Once", "temperature": 0, "max_tokens": 4}
PAGE = {"Origin": "https://page.example"}
PREFLIGHT = PAGE | {
    "Access-Control-Request-Method": "POST",
    "Access-Control-Request-Headers": "authorization, content-type",
}


@pytest.fixture(scope="module")
def guarded():
    flags = ["--api-key", "first-secret", "second-secret", "--allow-credentials"]
    flags += ["--allowed-origins", '["https://page.example"]', "--allowed-methods", '["POST"]']
    with Server(MODEL, *flags, "--allowed-headers", '["Authorization"]') as started:
        yield started


@pytest.fixture(scope="module")
def identities(tmp_path_factory):
    """Makes self-signed certificates and their keys, for "server" and "client"."""
    folder = tmp_path_factory.mktemp("tls")
    for name in "server", "client":
        command = (
            f"openssl req -x509 -newkey ed25519 -nodes -subj /CN={name} -addext subjectAltName=IP:{HOST}"
        )
        files = ["-out", folder / f"{name}.crt", "-keyout", folder / f"{name}.key"]
        subprocess.run([*command.split(), *files], check=True, capture_output=True)
    return folder


def head_of(server, method, path, headers):
    connection = server.connect()
    connection.request(method, path, headers=headers)
    response = connection.getresponse()
    connection.close()
    return response.status, {
        k: v for k, v in response.headers.items() if k.startswith("Access-Control-Allow")
    }


def tls_server(folder, *flags):
    trusting = ssl.create_default_context(cafile=folder / "server.crt")
    files = ["--ssl-certfile", folder / "server.crt", "--ssl-keyfile", folder / "server.key"]
    return Server(MODEL, *files, *flags, tls=trusting)


def test_any_listed_key_opens_v1(guarded):
    for header in "Bearer first-secret", "bEARER second-secret":
        assert guarded.exchange(PATH, SHORT, {"authorization": header})[0] == 200
    assert "secret" not in guarded.log()


@pytest.mark.parametrize(
    "header", ["", "Bearer", "Bearer first", "Bearer first-secrets", "Basic  first-secret"]
)
def test_anything_else_is_unauthorized(guarded, header):
    assert guarded.exchange(PATH, SHORT, {"Authorization": header}) == (401, {"error": "Unauthorized"})


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", path)
        for path in ("/v1/models", "/metrics", "/load", "/version", "/tokenizer_info", "/page/no.js")
    ]
    + [
        ("POST", "/tokenize"),
        ("POST", "/detokenize"),
        ("HEAD", "/metrics"),
        ("OPTIONS", PATH),
        ("GET", "//load"),
    ],
)
def test_every_route_needs_the_key(guarded, method, path):
    assert head_of(guarded, method, path, {})[0] == 401
    assert head_of(guarded, method, path, {"Authorization": "Bearer first-secret"})[0] != 401


def test_only_probes_and_the_pages_files_are_open(guarded, server):
    for path in "/health", "/ping", "/", "/page/main.js":
        assert head_of(guarded, "GET", path, {})[0] == 200
    assert server.exchange(PATH, SHORT, {"Authorization": "Bearer EMPTY"})[0] == 200


@pytest.mark.parametrize(
    ("line", "status"), [("POST /tokenize", b"401"), ("POST /ping", b"200"), ("GET /health", b"200")]
)
@pytest.mark.parametrize("framing", ["Content-Length: 99999999999", "Transfer-Encoding: chunked"])
def test_a_body_without_a_key_is_not_waited_for(guarded, line, status, framing):
    with guarded.socket() as connection, connection.makefile("rb") as replies:
        connection.sendall(f"{line} HTTP/1.1\r\nExpect: 100-continue\r\n{framing}\r\n\r\n".encode())
        assert replies.read().startswith(b"HTTP/1.1 " + status)


def test_prometheus_has_two_ways_in():
    def statuses(server, key):
        headers = {"Authorization": f"Bearer {key}"}
        return [head_of(server, "GET", path, headers)[0] for path in ("/metrics", "/llm/metrics", "/load")]

    flags = ["--api-key", "key", "--root-path", "/llm"]
    with Server(MODEL, *flags, env={"MOESAIC_METRICS_API_KEY": "scraper"}) as own:
        assert [statuses(own, key) for key in ("scraper", "other")] == [[200, 200, 401], [401] * 3]
    with Server(MODEL, *flags, "--public-metrics") as own:
        assert statuses(own, "other") == [200, 200, 401]


@pytest.mark.parametrize(
    ("flags", "yaml", "variables"),
    [(["--api-key", *keys], "", {}) for keys in ([""], [" "], ["key", ""])]
    + [
        ([], f"api-key: {value}", {})
        for value in ("", "#key", "&key", "!key", "~", '""', "[]", "[a, ~]", "{}")
    ]
    + [([], "metrics_api_key:", {}), ([], "", {"VLLM_API_KEY": ""}), ([], "", {"VLLM_API_KEY": "\r"})],
    ids=str,
)
def test_a_key_that_reads_as_empty_stops_start_up(tmp_path, flags, yaml, variables):
    (tmp_path / "config.yaml").write_text(yaml + "\n")
    command = [
        BINARY,
        "serve",
        MODEL,
        "--host",
        HOST,
        "--port",
        "0",
        "--config",
        tmp_path / "config.yaml",
        *flags,
    ]
    result = subprocess.run(
        command, env=environment(**variables), capture_output=True, text=True, timeout=PATIENCE, check=False
    )
    (line,) = result.stderr.splitlines()
    assert (result.returncode, "the key is empty" in line) == (2, True)
    assert "api-key" in line or "VLLM_API_KEY" in line


def test_keys_share_no_cached_prefixes():
    def cached(key, **fields):
        body = {"prompt": [5] * 40, "max_tokens": 1} | fields
        _, reply = own.exchange(PATH, body, {"Authorization": f"Bearer {key}"})
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    with Server(MODEL, "--api-key", "a", "b\r\n", "--enable-prompt-tokens-details") as own:
        assert [cached(key) for key in "abab"] == [0, 0, 32, 32]
        assert [cached(key, cache_salt="0:") for key in "aba"] == [0, 0, 32]


def test_without_a_key_only_this_machine_and_its_pages_are_served():
    with Server(MODEL, host=None) as own:
        assert "on http://127.0.0.1:" in own.log()
        assert head_of(own, "OPTIONS", PATH, PREFLIGHT) == (400, {})
        for origin in "https://page.example", "http://localhost.example:80", "null":
            assert own.exchange(PATH, SHORT, {"Origin": origin})[0] == 403
        for origin in own.url, "http://localhost:3000", "http://[::1]:1":
            assert head_of(own, "GET", "/version", {"Origin": origin}) == (200, {})
    with Server(MODEL, "--allowed-origins", '["https://page.example"]', host=None) as own:
        assert own.exchange(PATH, SHORT, PAGE)[0] == 200


def test_with_a_key_the_default_host_is_every_interface():
    """The port is taken on loopback, so the server names the host and opens nothing."""
    with socket.create_server((HOST, 0)) as taken:
        result = run("serve", MODEL, "--api-key", "key", "--port", taken.getsockname()[1])
    assert "--host 0.0.0.0" in result.stderr


@pytest.mark.parametrize("flags", [["--api-key", "key"], ["--allowed-origins", '["*"]']], ids=str)
def test_any_page_is_allowed_with_a_key_or_the_flag(server, flags):
    assert head_of(server, "GET", "/health", PAGE) == (200, {})
    assert head_of(server, "OPTIONS", PATH, PREFLIGHT) == (400, {})
    with Server(MODEL, *flags) as own:
        check_any_page_is_allowed(own, PAGE | {"Authorization": "Bearer key"})


def check_any_page_is_allowed(server, page):
    anyone = {"Access-Control-Allow-Origin": "*"}
    assert head_of(server, "GET", "/health", {}) == (200, {})
    assert head_of(server, "GET", "/nowhere", page) == (404, anyone)
    assert head_of(server, "OPTIONS", PATH, PREFLIGHT) == (
        200,
        anyone
        | {
            "Access-Control-Allow-Methods": "POST",
            "Access-Control-Allow-Headers": "authorization, content-type",
        },
    )
    connection = server.begin(PATH, SHORT | {"stream": True}, page)
    assert connection.getresponse().headers["Access-Control-Allow-Origin"] == "*"
    connection.close()


def test_only_listed_pages_methods_and_headers(guarded):
    named = {"Access-Control-Allow-Origin": PAGE["Origin"], "Access-Control-Allow-Credentials": "true"}
    assert head_of(guarded, "GET", "/v1/models", PAGE) == (401, named)
    assert head_of(guarded, "GET", "/health", {"Origin": "https://other.example"}) == (200, {})
    assert head_of(guarded, "OPTIONS", PATH, PREFLIGHT)[0] == 200
    for name in PREFLIGHT:
        assert head_of(guarded, "OPTIONS", PATH, PREFLIGHT | {name: "other"})[0] == 400


def test_tls(identities, server):
    with tls_server(identities) as secure:
        with socket.create_connection((HOST, secure.port)) as plain, plain.makefile("rb") as replies:
            plain.sendall(b"GET /health HTTP/1.1\r\n\r\n")
            assert b"HTTP" not in replies.read()

        text = "".join(event["choices"][0]["text"] for event in secure.stream(PATH, **SHORT))
        assert text == server.complete(**SHORT)["choices"][0]["text"]
        large = {"tokens": [300] * 200_000}
        assert secure.call("/detokenize", large) == server.call("/detokenize", large)

        # A reply that ends with its connection needs TLS's close_notify, or it counts as cut short.
        with secure.socket() as connection, connection.makefile("rb") as replies:
            connection.sendall(b"GET /health HTTP/1.1\r\n\r\nGET /version HTTP/1.0\r\n\r\n")
            assert replies.read().count(b"HTTP/1.1 200") == 2

        connection = secure.begin(
            PATH, {"prompt": ["a"] * 32, "n": 32, "max_tokens": 4000, "ignore_eos": True}
        )
        wait_until(lambda: secure.call("/load")["running"])
        connection.close()
        secure.wait_until_idle()


def test_tls_connections_end_cleanly(identities):
    with tls_server(identities) as secure:
        assert secure.exchange(PATH, b" " * (33 << 20))[0] == 413  # The client was still sending.

        with secure.socket() as connection:
            connection.sendall(b"GET /health HTTP/1.1\r\n\r\n")
            assert connection.recv(4096).startswith(b"HTTP/1.1 200")
            assert connection.unwrap().recv(1) == b""  # unwrap() waits for the server's close_notify.


def test_client_certificates(identities):
    with tls_server(identities, "--ssl-cert-reqs", 2, "--ssl-ca-certs", identities / "client.crt") as secure:
        with pytest.raises(ssl.SSLError, match="certificate required"):
            secure.call("/health")
        secure.tls.load_cert_chain(identities / "client.crt", identities / "client.key")
        secure.call("/health")


def test_an_optional_client_certificate_is_checked_if_it_is_given(identities):
    with tls_server(identities, "--ssl-cert-reqs", 1, "--ssl-ca-certs", identities / "client.crt") as secure:
        secure.call("/health")
        secure.tls.load_cert_chain(identities / "client.crt", identities / "client.key")
        secure.call("/health")
        secure.tls.load_cert_chain(identities / "server.crt", identities / "server.key")
        with pytest.raises(ssl.SSLError, match="unknown ca"):
            secure.call("/health")


def test_only_listed_ciphers(identities):
    listed, other = "ECDHE-ECDSA-AES128-GCM-SHA256", "ECDHE-ECDSA-AES256-GCM-SHA384"
    with tls_server(identities, "--ssl-ciphers", listed) as secure:
        secure.tls.maximum_version = ssl.TLSVersion.TLSv1_2
        with secure.socket() as connection:
            assert connection.cipher()[0] == listed
        secure.tls.set_ciphers(other)
        with pytest.raises(ssl.SSLError, match="handshake failure"):
            secure.socket()
    result = run("inspect", MODEL, "--ssl-certfile", identities / "server.crt", "--ssl-ciphers", "nonsense")
    assert "--ssl-ciphers nonsense" in result.stdout


@pytest.mark.parametrize(
    ("certificate", "key", "words"),
    [
        ("absent", "server.key", "--ssl-certfile"),
        ("server.key", "server.key", "--ssl-certfile"),
        ("server.crt", "client.key", "--ssl-keyfile"),
        ("server.crt", None, "--ssl-keyfile"),
        (None, "server.key", "--ssl-certfile"),
    ],
)
def test_unusable_tls_files_stop_start_up(identities, certificate, key, words):
    files = {"--ssl-certfile": certificate, "--ssl-keyfile": key}
    flags = [f"{flag}={identities / name}" for flag, name in files.items() if name]
    result = run("serve", MODEL, "--host", HOST, "--port", 0, *flags)
    assert result.returncode != 0
    assert words in result.stderr
