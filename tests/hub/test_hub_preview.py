"""`inspect ID` reads only headers, and so do the commands that load a model, before they fetch weights."""

import json
from dataclasses import replace

import pytest
from hub_user import contents
from mock_hub import CHECKPOINT, MODEL, WEIGHTS, Reply
from moesaic_server import CHECKPOINTS, ROOT, Server
from stored_formats import FORMATS

AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128}
SAME_KEYS = (
    "architecture",
    "dialect",
    "matrices",
    "engine",
    "memory",
    "deployment",
    "faults",
    "opens",
    "fits",
)


def publish(hub, checkpoint):
    hub.files = {path.name: path.read_bytes() for path in sorted((CHECKPOINTS / checkpoint).iterdir())}


def edit(hub, name="config.json", **keys):
    hub.files[name] = json.dumps(json.loads(hub.files[name]) | keys).encode()


def header_end(content):
    return 8 + int.from_bytes(content[:8], "little")


def inspect(user, model=MODEL, *flags, **variables):
    process = user.start(str(model), "--json", *flags, command="inspect", TMPDIR=str(user.home), **variables)
    report = json.loads(user.finish(process))
    assert process.returncode == (1 if report["faults"] else 0), user.log
    return report


def assert_only_headers_were_asked_for(hub):
    assert hub.storage.requests
    for request in hub.storage.requests:
        assert request.range in ("bytes=0-7", f"bytes=0-{header_end(hub.files[request.path[1:]]) - 1}")


def assert_no_weights_are_cached(user):
    assert not list(user.home.rglob("*.safetensors"))
    assert not list(user.home.rglob("moesaic-preview-*"))
    assert "no complete copy" in user.refusal(HF_HUB_OFFLINE="1")


@pytest.mark.parametrize("checkpoint", sorted(path.name for path in CHECKPOINTS.iterdir() if path.is_dir()))
def test_the_headers_give_the_report_of_the_whole_files(any_user, checkpoint):
    publish(any_user.hub, checkpoint)
    remote, local = inspect(any_user), inspect(any_user, CHECKPOINTS / checkpoint)
    assert {key: remote[key] for key in SAME_KEYS} == {key: local[key] for key in SAME_KEYS}
    assert (remote["evidence"], remote["opens"], remote["fits"]) == ("headers", True, True)
    assert_only_headers_were_asked_for(any_user.hub)
    assert list(any_user.home.iterdir()) == []
    assert remote["download_bytes"] == sum(map(len, contents(any_user.download()).values()))


@pytest.mark.parametrize("name", FORMATS)
def test_no_format_needs_the_values_of_its_small_tensors(user, hub, name):
    folder = FORMATS[name].quantize()[0].write(user.home / "model")
    hub.files = contents(folder)
    remote, local = inspect(user), inspect(user, folder)
    assert remote["faults"] == []
    # Only their values show that zero points are needed. Too high a forecast could refuse a download.
    assert 1 <= local["memory"]["weight_bytes"] / remote["memory"]["weight_bytes"] < 1.01


def test_ranks_of_other_nodes_are_forecast_from_headers_too(user, hub):
    flags = ("-dp", "3", "-dpl", "1", "--enable-expert-parallel")
    assert inspect(user, MODEL, *flags)["deployment"] == inspect(user, CHECKPOINT, *flags)["deployment"]


def test_the_shards_of_an_index_are_read_and_a_missing_one_is_named(any_user):
    hub = any_user.hub
    hub.files["parts/a.safetensors"] = hub.files.pop(WEIGHTS)
    hub.subfolders.add("parts")
    index = "model.safetensors.index.json"
    hub.files[index] = json.dumps({"weight_map": {"lm_head.weight": "parts/a.safetensors"}}).encode()
    assert inspect(any_user)["faults"] == []
    edit(hub, index, weight_map={"lm_head.weight": "b.safetensors"})
    assert inspect(any_user)["faults"] == [
        f"{MODEL}: its index names b.safetensors, which is not among its .safetensors files"
    ]


@pytest.mark.parametrize("cause", ["unreachable", "private", "unknown", "refused header"])
def test_a_model_that_could_not_be_seen_gets_no_verdict(user, hub, dead_endpoint, cause):
    model = "example/other" if cause == "unknown" else MODEL
    if cause == "unreachable":
        user.environment["HF_ENDPOINT"] = dead_endpoint
    hub.token = "secret" if cause == "private" else None
    hub.faults[WEIGHTS] = [lambda _: Reply(403)] * 3
    report = inspect(user, model)
    assert (report["opens"], report["fits"], report["evidence"], len(report["faults"])) == (
        None,
        None,
        None,
        1,
    )
    output = user.finish(user.start(model, command="inspect", TMPDIR=str(user.home)))
    assert output.splitlines()[-1].startswith("The model could not be checked")
    assert inspect(user, model, "--tool-call-parser", "guess")["opens"] is False


@pytest.mark.parametrize(
    "files",
    [
        {WEIGHTS: None, "tiny.gguf": b"GGUF"},
        {WEIGHTS: None, "pytorch_model.bin": b"PK"},
        {"config.json": None},
        {"model.safetensors.index.json": b"{"},
        {"model.safetensors.index.json": b'{"weight_map": {"a": "b.safetensors"}}'},
    ],
)
def test_a_repository_that_is_seen_to_hold_no_checkpoint_will_not_open(user, hub, files):
    hub.files = {name: content for name, content in (hub.files | files).items() if content}
    assert inspect(user)["opens"] is False


def test_a_server_that_ignores_range_is_hung_up_on(any_user):
    hub = any_user.hub
    hub.resumes = False
    # A client that waited for the rest of the file would outlast the test.
    stall = (header_end(hub.files[WEIGHTS]) + 1, 3600)
    hub.faults[WEIGHTS] = [lambda reply: replace(reply, pause=stall)] * 2
    assert inspect(any_user, HF_HUB_DOWNLOAD_TIMEOUT="3600")["faults"] == []
    assert len(hub.storage.requests) == 2


def test_a_header_that_breaks_off_or_meets_a_rate_limit_is_asked_for_again(user, hub):
    limited = Reply(429, headers={"Retry-After": "1"})
    hub.faults[WEIGHTS] = [
        lambda _: limited,
        lambda reply: reply,
        lambda reply: replace(reply, cut_after=100),
    ]
    assert inspect(user)["faults"] == []
    assert hub.weight_ranges()[-1] == f"bytes=100-{header_end(hub.files[WEIGHTS]) - 1}"


def test_a_private_model_needs_its_token_which_only_the_hub_gets(any_user):
    hub = any_user.hub
    hub.token = "secret"
    (fault,) = inspect(any_user)["faults"]
    assert "if it is private" in fault
    assert inspect(any_user, HF_TOKEN="secret", MODELSCOPE_API_TOKEN="secret")["faults"] == []
    assert {(request.authorization, request.cookie) for request in hub.storage.requests} == {(None, None)}


def test_a_cached_model_needs_no_network(any_user):
    any_user.download()
    any_user.hub.api.requests.clear()
    report = inspect(any_user)
    assert (report["evidence"], report["download_bytes"], report["faults"]) == ("files", None, [])
    assert any_user.hub.api.requests == []


def test_a_tokenizer_from_the_hub_is_checked_without_being_cached(user, hub):
    hub.files["tokenizer.json"] = b"{"
    (fault,) = inspect(user, CHECKPOINT, "--tokenizer", MODEL)["faults"]
    assert fault.startswith(f"{MODEL}/tokenizer.json")
    assert (list(user.home.iterdir()), hub.storage.requests) == ([], [])


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda content: content[:-1], "the file is truncated: it has"),
        (lambda content: content[:100], "the file is truncated within its header"),
        (lambda content: content[:5], "the file is truncated"),
        (lambda _: b"", "the file is empty"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "this is a Git LFS pointer"),
        (lambda content: b"\xff" * 8 + content, "not a safetensors file"),
    ],
)
def test_a_bad_file_on_the_hub_is_named_by_the_models_id(user, hub, spoil, words):
    hub.files[WEIGHTS] = spoil(hub.files[WEIGHTS])
    (fault,) = inspect(user)["faults"]
    assert fault.startswith(f"{MODEL}/{WEIGHTS}: {words}")


@pytest.mark.parametrize(
    ("keys", "flags", "words"),
    [
        ({"architectures": ["MysteryForCausalLM"]}, (), f"{MODEL}/config.json: architectures is"),
        ({"hidden_act": "gelu"}, (), "only silu is supported"),
        ({"quantization_config": AWQ}, (), "AWQ is not supported"),
        ({"moe_intermediate_size": 32}, (), "but config.json calls for"),
        ({}, ("--quantization", "fp8"), "is at odds with this float checkpoint"),
        ({}, ("--hf-overrides.hidden_act", "gelu"), "only silu is supported"),
        ({}, ("--spec-method", "mtp"), f"{MODEL} has no draft"),
        ({}, ("-tp", "3"), "does not divide"),
    ],
)
def test_serve_refuses_before_the_weights_and_download_takes_them(any_user, keys, flags, words):
    edit(any_user.hub, **keys)
    assert words in any_user.refusal(MODEL, "--port", "0", *flags, command="serve")
    assert None not in any_user.hub.weight_ranges()
    assert_no_weights_are_cached(any_user)
    assert any_user.has_model(any_user.download())


TEXT = ("--text", str(ROOT / "tests" / "data" / "prose.txt"))


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        ("chat", (MODEL,)),
        ("bench", (MODEL,)),
        ("eval", (MODEL, *TEXT)),
        ("eval", (str(CHECKPOINT), *TEXT, "--against", MODEL)),
        ("quantize", (MODEL, "out", "--scheme", "w8a8")),
    ],
)
def test_every_command_that_loads_a_model_checks_it_first(user, hub, command, arguments):
    publish(hub, "qwen3-moe-w8a8-dynamic")
    edit(hub, "quant_model_description.json", **{"model.layers.2.self_attn.q_proj.weight": "W3A3"})
    assert "W3A3" in user.refusal(*arguments, command=command)
    assert_only_headers_were_asked_for(hub)
    assert_no_weights_are_cached(user)


def test_quantize_does_not_fetch_a_model_that_is_quantized(user, hub):
    publish(hub, "qwen3-moe-w8a8-dynamic")
    assert f"{MODEL} is already quantized" in user.refusal(
        MODEL, "out", "--scheme", "w8a8", command="quantize"
    )
    assert_only_headers_were_asked_for(hub)


def test_a_model_that_an_override_mends_is_served_and_checked_only_once(user, hub):
    edit(hub, hidden_act="gelu")
    variables = user.environment | {
        "HF_HUB_CACHE": str(user.cache),
        "HF_HOME": str(user.home),
        "HF_TOKEN": "",
        "HF_HUB_OFFLINE": "",
    }
    for checks in (True, False):
        with Server(MODEL, "--hf-overrides.hidden_act", "silu", env=variables) as server:
            assert ("before its weights are downloaded" in server.log()) == checks
    assert hub.weight_ranges().count(None) == 1
    assert user.has_model(user.download(HF_HUB_OFFLINE="1"))


@pytest.mark.parametrize("command", ["serve", "download"])
def test_a_repository_of_gguf_files_is_called_that(any_user, command):
    any_user.hub.files = {"tiny-Q4_K_M.gguf": b"GGUF", "README.md": b""}
    flags = ("--port", "0") if command == "serve" else ()
    assert f"{MODEL}: GGUF is not supported; serve the" in any_user.refusal(MODEL, *flags, command=command)
    assert any_user.hub.fetched() == []
