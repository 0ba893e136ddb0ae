"""HTTP as curl and proxies speak it, and clients that leave or do not read."""

import json
import resource

import pytest
from moesaic_server import CHECKPOINTS, Server, wait_until

PATH = "/v1/completions"
SHORT = {"prompt": "Once", "temperature": 0, "max_tokens": 4}
# These requests would run for hours, so the server only falls idle by cancelling them.
ENDLESS_DECODE = {"prompt": ["Once"] * 32, "n": 128, "max_tokens": 2000, "ignore_eos": True}
ENDLESS_PREFILL = {"prompt": [[token] * 4000 for token in range(16)], "n": 128, "max_tokens": 1}


@pytest.fixture(scope="module")
def narrow():
    flags = ["--max-num-seqs", 2, "--max-num-batched-tokens", 2, "--request-memory-bytes", "2G"]
    flags += ["--scheduling-policy", "priority"]
    with Server(CHECKPOINTS / "qwen3-moe-w8a8-dynamic", *flags) as started:
        yield started


def post(body, *headers, version="1.1"):
    payload = json.dumps(body)
    lines = [f"POST {PATH} HTTP/{version}", f"content-length: {len(payload)}", *headers, "", ""]
    return "\r\n".join(lines).encode(), payload.encode()


def until_closed(server, request):
    with server.socket() as connection, connection.makefile("rb") as replies:
        connection.sendall(request)
        return replies.read()


def test_one_connection_serves_streams_errors_and_chunked_bodies(server):
    connection = server.connect()
    connection.connect()
    first_socket = connection.sock
    payload = json.dumps(SHORT).encode()
    for method, path, body, status in [
        ("POST", PATH, json.dumps(SHORT | {"stream": True}), 200),
        ("POST", PATH, "{", 400),
        ("HEAD", "/v1/models", None, 200),
        ("POST", PATH, iter([payload[:5], payload[5:]]), 200),
    ]:
        connection.request(method, path, body)
        response = connection.getresponse()
        reply = response.read()
        assert (response.status, connection.sock) == (status, first_socket)
    connection.close()
    assert json.loads(reply)["choices"] == server.complete(**SHORT)["choices"]


def test_expect_100_continue(server):
    head, payload = post(SHORT, "Expect: 100-continue", "Connection: close")
    with server.socket() as connection, connection.makefile("rb") as replies:
        connection.sendall(head)
        assert replies.readline() + replies.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(payload)
        assert replies.read().startswith(b"HTTP/1.1 200 OK\r\n")


def test_pipelined_requests_are_answered_in_order(server):
    first = post(SHORT | {"request_id": "first"})
    second = post(SHORT | {"request_id": "second", "padding": " " * 200_000}, "Connection: close")
    replies = until_closed(server, b"".join(first + second))
    assert replies.index(b"cmpl-first") < replies.index(b"cmpl-second")


def test_a_stream_to_an_http_1_0_proxy_is_not_chunked(server):
    reply = until_closed(server, b"".join(post(SHORT | {"stream": True}, version="1.0")))
    events = reply.partition(b"\r\n\r\n")[2]
    assert events.startswith(b"data: {")
    assert events.endswith(b"}\n\ndata: [DONE]\n\n")


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"not HTTP at all\r\n\r\n", b"400"),
        (b"GET /health HTTP/1.1\r\nCookie: " + b"a" * 100_000 + b"\r\n\r\n", b"431"),
        (b"GET /health HTTP/1.1\r\n" + b"a: b\r\n" * 300, b"431"),
        (b"POST /tokenize HTTP/1.1\r\nContent-Length: 99999999999\r\nExpect: 100-continue\r\n\r\n", b"413"),
        (b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nfffffff\r\n", b"413"),
    ],
    ids=["garbage", "long header", "many headers", "long body", "long chunk"],
)
def test_bad_http(server, request_bytes, status):
    assert until_closed(server, request_bytes).startswith(b"HTTP/1.1 " + status)


def test_a_client_that_is_still_sending_gets_its_413(server):
    assert server.exchange(PATH, b" " * (33 << 20))[0] == 413


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("body", [ENDLESS_PREFILL, ENDLESS_DECODE], ids=["prefill", "decode"])
def test_a_disconnect_frees_the_kv_blocks(narrow, body, stream):
    connection = narrow.begin(PATH, body | {"stream": stream})
    wait_until(lambda: narrow.call("/load")["used_pages"] > 2)
    assert narrow.call("/load")["server_load"] == 1
    assert narrow.exchange("/health")[0] == 200
    connection.close()
    narrow.wait_until_idle()


def test_a_full_queue_gives_503_until_it_has_room(narrow):
    connections = [narrow.begin(PATH, ENDLESS_DECODE) for _ in range(3)]
    wait_until(lambda: narrow.call("/load")["server_load"] == 3)
    assert narrow.exchange(PATH, ENDLESS_DECODE)[0] == 503
    connections.append(narrow.begin(PATH, SHORT | {"stream": True}))
    assert connections[-1].getresponse().status == 200  # The large requests have left it a place.
    for connection in connections:
        connection.close()
    narrow.wait_until_idle()
    narrow.complete(**ENDLESS_DECODE | {"max_tokens": 1})


def test_health_and_metrics_answer_during_one_long_step():
    flags = ["--max-num-batched-tokens", 4096, "--threads", 1]
    with Server(CHECKPOINTS / "qwen3-moe-w8a8-dynamic", *flags) as own:
        connection = own.begin(PATH, {"prompt": [5] * 4000, "max_tokens": 1})
        wait_until(lambda: own.call("/load")["running"])
        assert own.exchange("/health")[0] == 200
        values = own.metrics()
        assert (values["num_requests_running"], values["generation_tokens_total"]) == (1, 0)
        assert connection.getresponse().status == 200
        connection.close()


def test_a_thousand_open_streams(narrow):
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    # These requests go first, so that all the streams are open at once.
    blocker = narrow.begin(PATH, ENDLESS_DECODE | {"priority": -1})
    wait_until(lambda: narrow.call("/load")["waiting"] >= 4094)
    body = {"prompt": [300], "temperature": 0, "max_tokens": 2}
    connections = [narrow.begin(PATH, body | {"stream": True}) for _ in range(1000)]
    wait_until(lambda: narrow.call("/load")["server_load"] == 1001)
    blocker.close()

    wanted = narrow.complete(**body)["choices"][0]["text"]
    for connection in connections:
        *events, done, _ = connection.getresponse().read().split(b"\n\n")
        pieces = [json.loads(event.removeprefix(b"data: "))["choices"][0]["text"] for event in events]
        assert ("".join(pieces), done) == (wanted, b"data: [DONE]")
        connection.close()


def test_a_host_name_stands_for_its_ipv4_address():
    with Server(CHECKPOINTS / "qwen3-moe-w8a8-dynamic", "--host", "localhost") as named:
        named.call("/health")
