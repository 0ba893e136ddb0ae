"""The routes that do not generate."""

from urllib.parse import quote

from agent_protocols import request
from moesaic_server import CHECKPOINTS, Server, expected, run


def test_health_and_version(server):
    assert server.exchange("/health?probe=1") == (200, None)
    assert server.exchange("/ping") == server.exchange("/ping", {}) == (200, None)
    assert run("--version").stdout == f"moesaic {server.call('/version')['version']}\n"


def test_models(server):
    listing = server.call("/v1/models")
    assert listing["object"] == "list"
    root = str(CHECKPOINTS / "qwen3-moe-w8a8-dynamic")
    assert [(m["id"], m["object"], m["root"], m["max_model_len"]) for m in listing["data"]] == [
        ("tiny", "model", root, 4096),
        ("alias", "model", root, 4096),
    ]


def test_tokenize(server):
    text = expected("qwen3-moe-w8a8-dynamic")["texts"][0]
    assert server.call("/tokenize", {"prompt": text["text"]}) == {
        "count": len(text["ids"]),
        "max_model_len": 4096,
        "tokens": text["ids"],
        "token_strs": None,
    }
    assert server.call("/tokenize", {"prompt": " the", "return_token_strs": True})["token_strs"] == ["Ġthe"]
    assert server.call("/tokenize", {"prompt": ""})["tokens"] == []


def test_a_round_trip_far_beyond_the_context(server):
    text = "<|im_start|>你好 🙂\x00\n" * 1000
    tokens = server.call("/tokenize", {"prompt": text})["tokens"]
    assert len(tokens) > 4096
    assert server.call("/detokenize", {"tokens": tokens}) == {"prompt": text}


def test_one_model_by_a_name_with_slashes():
    model = CHECKPOINTS / "qwen3-moe-bf16"
    with Server(model, "--served-model-name", "org/模型 1", "--disable-fastapi-docs") as own:
        (listed,) = own.call("/v1/models")["data"]
        for safe in "/", "":
            assert own.call(f"/v1/models/{quote(listed['id'], safe=safe)}") == listed
        status, reply = own.exchange("/v1/models/org%ff")
        assert (status, reply["error"]["param"]) == (404, "model")
        assert "This server has `org/模型 1`" in reply["error"]["message"]
        assert own.exchange("/openapi.json")[0] == 404


def test_resetting_the_prefix_cache(agent):
    def cached_tokens():
        usage = agent.call("/v1/responses", {"input": "Remember me. " * 20, "max_output_tokens": 1})["usage"]
        return usage["input_tokens_details"]["cached_tokens"]

    assert cached_tokens() < 16 < 200 < cached_tokens()
    form = {"Origin": "http://localhost", "Content-Type": "text/plain"}
    assert request(agent, "POST", "/reset_prefix_cache", form)[0] == 415
    assert cached_tokens() > 200
    assert request(agent, "POST", "/reset_prefix_cache?reset_external=true") == (200, {"success": True})
    assert cached_tokens() == 0
