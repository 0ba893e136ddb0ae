"""The routes behind the web page. tests/browser drives the page itself."""

import json
import re

import pytest
from moesaic_server import CHECKPOINTS, ROOT, Server, run, wait_until

MODEL = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
SOURCES = ROOT / "src" / "server" / "web" / "assets"
MEDIA_TYPES = {".css": "text/css", ".html": "text/html", ".js": "text/javascript", ".svg": "image/svg+xml"}
KEY = {"Authorization": "Bearer secret"}
POLL = {"X-Page-Poll": "1"}


@pytest.fixture(scope="module")
def guarded():
    with Server(MODEL, "--api-key", "secret", "--root-path", "/team/llm/") as started:
        yield started


def fetch(server, path, headers=None, method="GET"):
    connection = server.connect()
    connection.request(method, path, headers=headers or {})
    response = connection.getresponse()
    response.body = response.read()
    connection.close()
    return response


def test_each_file_is_served_as_written_and_without_a_key(guarded):
    sources = [source for source in SOURCES.rglob("*") if source.suffix in MEDIA_TYPES]
    assert {source.suffix for source in sources} == set(MEDIA_TYPES)
    for source in sources:
        name = source.relative_to(SOURCES).as_posix()
        response = fetch(guarded, "/" if name == "index.html" else f"/page/{name}")
        assert (response.status, response.body) == (200, source.read_bytes())
        assert response.headers.get_content_type() == MEDIA_TYPES[source.suffix]
        assert response.headers["X-Content-Type-Options"] == "nosniff"


@pytest.mark.parametrize("library", ["markdown-it.js", "prism.js"])
def test_the_libraries_are_built_in_with_their_notices(guarded, library):
    response = fetch(guarded, f"/page/{library}")
    assert (response.status, response.headers.get_content_type()) == (200, "text/javascript")
    assert b"@license MIT" in response.body


def test_the_policy_allows_only_the_server_itself(server):
    rules = dict(
        rule.split(maxsplit=1) for rule in fetch(server, "/").headers["Content-Security-Policy"].split(";")
    )
    assert rules.pop("require-trusted-types-for") == "'script'"
    assert set(rules.values()) == {"'self'", "'none'"}
    for name in "default-src", "base-uri", "form-action", "frame-ancestors", "trusted-types":
        assert rules[name] == "'none'"


def test_other_paths_and_methods(server):
    paths = ["/page", "/page/", "/page/absent.js", "/page/index.html", "/page/../page.cpp", "/main.js"]
    assert [fetch(server, path).status for path in paths] == [404] * len(paths)
    head = fetch(server, "/?from=bookmark", method="HEAD")
    assert (head.status, int(head.headers["Content-Length"])) == (200, len(fetch(server, "/").body))
    refusal = fetch(server, "/", method="POST")
    assert (refusal.status, refusal.headers["Allow"]) == (405, "GET")


def test_routes_answer_with_the_root_path_and_without(guarded):
    for prefix in "", "/team/llm":
        for path in "/", "/page/main.js", "/health":
            assert fetch(guarded, prefix + path).status == 200
        for path in "/v1/models", "/v1/expert_load":
            assert [fetch(guarded, prefix + path, key).status for key in ({}, KEY)] == [401, 200]
    for path in "/team/llmhealth", "/team/health", "/team/llm/team/llm/v1/models":
        assert fetch(guarded, path, KEY).status == 404
    redirect = fetch(guarded, "/team/llm")
    assert (redirect.status, redirect.headers["Location"]) == (307, "/team/llm/")


def test_a_root_path_starts_with_a_slash():
    result = run("serve", MODEL, "--root-path", "llm")
    assert result.returncode != 0
    assert re.search("--root-path.*must start with a slash", result.stderr)


def test_only_answered_polls_stay_out_of_the_log(guarded):
    start = len(guarded.log())
    for path in "/metrics", "/v1/expert_load":
        assert fetch(guarded, path, KEY | POLL).status == fetch(guarded, path, KEY).status == 200
    fetch(guarded, "/v1/expert_load", POLL)
    fetch(guarded, "/v1/models", KEY | POLL)
    assert re.findall(r'"GET (\S+)" (\d+)', guarded.log()[start:]) == [
        ("/metrics", "200"),
        ("/v1/expert_load", "200"),
        ("/v1/expert_load", "401"),
        ("/v1/models", "200"),
    ]


def test_expert_load_counts_each_token_for_each_of_its_experts():
    config = json.loads((MODEL / "config.json").read_bytes())
    with Server(MODEL) as fresh:

        def layers():
            return fresh.call("/v1/expert_load")["layers"]

        assert layers() == [[0] * config["num_experts"]] * config["num_hidden_layers"]
        fresh.complete(prompt=[5, 6, 7, 8, 9], max_tokens=3, ignore_eos=True)
        # The last token is never fed back, and the last layer skips the prompt's rows that are not sampled.
        pairs = [tokens * config["num_experts_per_tok"] for tokens in (7, 7, 3)]
        wait_until(lambda: [sum(layer) for layer in layers()] == pairs)
