"""The routes that do not generate."""

from moesaic_server import CHECKPOINTS, expected, run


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
