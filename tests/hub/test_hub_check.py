"""Before a download, a command refuses what its start-up would refuse, and nothing else."""

import json
import os
import signal
import threading
from dataclasses import replace

import pytest
from hub_user import TIMEOUT_SECONDS
from mock_hub import CHECKPOINT, MODEL, WEIGHTS
from moesaic_server import ROOT, wait_until
from test_hub_preview import (
    AWQ,
    assert_no_weights_are_cached,
    assert_only_headers_were_asked_for,
    edit,
    header_end,
    inspect,
)

PROSE = ROOT / "tests" / "data" / "prose.txt"
ARGUMENTS = {
    "serve": ("--port", "0"),
    "run-batch": ("-i", "in.jsonl", "-o", "out.jsonl"),
    "chat": (),
    "eval": ("--text", str(PROSE), "--max-tokens", "64"),
    "bench": ("--prefill", "8", "--repeats", "1", "--no-roofline"),
    "quantize": ("out", "--scheme", "w8a8"),
}
GENERATORS = ("serve", "run-batch", "chat")
HINT = f"; `moesaic download {MODEL}` fetches it anyway"
TOO_LARGE = ("--kv-cache-memory-bytes", "900T")


def no_tokenizer(hub):
    del hub.files["tokenizer.json"]


def no_template(hub):
    edit(hub, "tokenizer_config.json", chat_template=None)


def bad_template(hub):
    edit(hub, "tokenizer_config.json", chat_template="{% if %}")


def bad_defaults(hub):
    hub.files["generation_config.json"] = b"{"


def huge_experts(hub):
    """Only the listing and the header tell of the size, which is several terabytes."""
    config = json.loads(hub.files["config.json"])
    hidden, width = 1 << 17, 1 << 19
    edit(hub, hidden_size=hidden, moe_intermediate_size=width)
    header = json.loads(hub.files[WEIGHTS][8 : header_end(hub.files[WEIGHTS])])
    header.pop("__metadata__", None)
    size = 0
    for name, tensor in header.items():
        shape = tensor["shape"]
        if ".experts." in name:
            shape[:] = [hidden, width] if "down_proj" in name else [width, hidden]
        elif name.endswith(("o_proj.weight", "down_proj.weight")):
            shape[0] = hidden
        elif not name.endswith(("q_norm.weight", "k_norm.weight")):
            assert shape[-1] == config["hidden_size"]
            shape[-1] = hidden
        tensor["data_offsets"] = [size, size := size + 2 * shape[0] * (shape[1:] or [1])[0]]
    text = json.dumps(header).encode()
    hub.files[WEIGHTS] = len(text).to_bytes(8, "little") + text
    hub.listed_as[WEIGHTS] = {"lfs": {"oid": "0" * 64, "size": len(hub.files[WEIGHTS]) + size}}


def line_of(user, command, *flags):
    request = {"custom_id": "a", "method": "POST", "url": "/v1/completions", "body": {"prompt": "a"}}
    (user.home / "in.jsonl").write_text(json.dumps(request) + "\n")
    return (MODEL, *ARGUMENTS[command], *flags)


def refusal(user, command, *flags):
    line = user.refusal(*line_of(user, command, *flags), command=command)
    assert None not in user.hub.weight_ranges()
    assert_no_weights_are_cached(user)
    return line


def assert_weights_are_fetched(user, *flags):
    """A node may then wait for others, so it is stopped."""
    process = user.start(MODEL, *flags, command="serve")
    wait_until(lambda: None in user.hub.weight_ranges() or process.poll() is not None)
    process.terminate()
    user.finish(process)
    assert None in user.hub.weight_ranges(), user.log


@pytest.mark.parametrize(
    ("command", "spoil", "flags", "words"),
    [
        (command, spoil, flags, words)
        for commands, spoil, flags, words in [
            ((*GENERATORS, "eval"), no_tokenizer, (), "tokenizer"),
            ((*GENERATORS, "eval"), None, ("--max-model-len", "8192"), "has 4096 positions"),
            (GENERATORS, None, ("--tokenizer", "/no/such/folder"), "--tokenizer: /no/such/folder"),
            (GENERATORS, None, ("--chat-template", "{% if %}"), "--chat-template"),
            (GENERATORS, bad_template, (), "tokenizer_config.json"),
            (GENERATORS, bad_defaults, (), f"{MODEL}/generation_config.json"),
            ((*GENERATORS, "eval", "bench"), None, TOO_LARGE, HINT),
            ((*GENERATORS, "eval", "bench"), None, ("--isa", "mmx"), "--isa mmx"),
            (
                ["serve"],
                None,
                ("--reasoning-parser", "openai_gptoss", "--tool-call-parser", "hermes"),
                "harmony",
            ),
            (["serve"], None, ("-dp", "2", "-dpl", "0", "--spec-method", "mtp"), "has no draft"),
            (["serve"], no_tokenizer, ("-dp", "2", "-dpl", "1", "-dpr", "1", "--headless"), "tokenizer"),
            (["chat"], no_template, (), f"{MODEL} has no chat template"),
            (["bench"], None, ("--kv-cache-memory-bytes", "64K", "--prefill", "4000"), HINT),
            (["quantize"], None, ("--skip", "nothing"), "nothing"),
        ]
        for command in commands
    ],
)
def test_a_fault_that_needs_no_weights_is_the_one_that_start_up_names(
    user, hub, command, spoil, flags, words
):
    if spoil:
        spoil(hub)
    line = refusal(user, command, *flags)
    assert words in line
    assert_only_headers_were_asked_for(hub)
    folder = user.download()
    later = user.refusal(*line_of(user, command, *flags), command=command).replace(str(folder), MODEL)
    assert later.partition("error")[2] == line.removesuffix(HINT).partition("error")[2] != ""


@pytest.mark.parametrize("command", ["serve", "eval", "bench"])
def test_a_model_that_is_too_large_is_refused_with_a_way_to_fetch_it(user, hub, command):
    huge_experts(hub)
    line = refusal(user, command)
    assert ("the weights take" in line, line.endswith(HINT)) == (True, True)


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("quantize", ()),
        ("serve", ("--additional-config.weight_nz_mode", "0", "--max-num-batched-tokens", "1")),
        ("serve", ("-dp", "2", "-dpl", "0")),
    ],
)
def test_a_model_that_need_not_fit_in_memory_is_stopped_only_by_the_disk(user, hub, command, flags):
    huge_experts(hub)
    assert "more on the disk" in refusal(user, command, *flags)


@pytest.mark.parametrize(
    ("command", "spoils", "flags"),
    [
        ("bench", (no_tokenizer, bad_defaults), ("--prefill", "4100")),
        ("bench", (), ("--no-enable-chunked-prefill",)),
        ("eval", (bad_template, bad_defaults), ()),
        ("quantize", (no_tokenizer, bad_defaults), ()),
        ("run-batch", (no_template,), ()),
        ("run-batch", (no_tokenizer,), ("--tokenizer", str(CHECKPOINT))),
        ("chat", (bad_template,), ("--chat-template", "{{ messages[0].content }}")),
    ],
)
def test_what_a_command_does_not_use_is_no_fault(user, hub, command, spoils, flags):
    for spoil in spoils:
        spoil(hub)
    process = user.start(*line_of(user, command, *flags), command=command)
    user.finish(process)
    assert (process.returncode, "before its weights are downloaded" in user.log) == (0, True), user.log


def test_the_model_to_compare_with_is_fetched(user, hub):
    process = user.start(str(CHECKPOINT), *ARGUMENTS["eval"], "--against", MODEL, command="eval")
    assert "perplexity" in user.finish(process).lower(), user.log


def test_a_tokenizer_of_another_revision_needs_no_temporary_folder(any_user):
    any_user.hub.revisions.add("v2")
    line = line_of(any_user, "run-batch", "--tokenizer-revision", "v2")
    process = any_user.start(*line, command="run-batch", TMPDIR="/no/such/folder")
    any_user.finish(process)
    assert process.returncode == 0, any_user.log


def test_a_head_without_replicas_needs_no_kernels_and_no_cache(user, held_port):
    flags = ("--isa", "mmx", "--max-model-len", "8192", *TOO_LARGE)
    port = str(held_port.getsockname()[1])
    assert_weights_are_fetched(user, "--port", "0", "-dp", "2", "-dpl", "0", "-dpp", port, *flags)


def test_a_node_whose_share_depends_on_the_others_is_only_warned(user, held_port):
    port = str(held_port.getsockname()[1])
    assert_weights_are_fetched(
        user, "-dp", "2", "-dpl", "1", "-dpr", "1", "--headless", "-dpp", port, *TOO_LARGE
    )
    assert "will not fit if the other nodes are like this one" in user.log


def test_quantize_looks_at_its_output_folder_first(user):
    (user.home / "out").mkdir()
    (user.home / "out" / "notes").touch()
    assert "out exists and is not an empty folder" in refusal(user, "quantize")


@pytest.mark.parametrize("command", ARGUMENTS)
@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"architectures": ["Mystery"]}, "architecture is not supported"),
        ({"quantization_config": AWQ}, "AWQ"),
    ],
)
def test_an_unsupported_kind_of_model_costs_no_header_and_no_vocabulary(user, hub, command, keys, words):
    edit(hub, **keys)
    assert words in refusal(user, command)
    assert {WEIGHTS, "tokenizer.json"}.isdisjoint(hub.fetched())


def previews(user):
    return set(user.home.rglob("moesaic-preview-*"))


def start_stalled(user, *arguments, **options):
    """Returns a process that waits for a header."""
    asked = threading.Event()
    user.hub.faults[WEIGHTS] = [lambda reply: asked.set() or replace(reply, pause=(0, 3600))]
    process = user.start(*arguments, HF_HUB_DOWNLOAD_TIMEOUT="3600", TMPDIR=str(user.home), **options)
    assert asked.wait(TIMEOUT_SECONDS)
    return process


@pytest.mark.parametrize("command", ["serve", "inspect"])
def test_a_later_run_removes_the_preview_of_an_interrupted_one_and_no_other(any_user, command):
    def run_again():
        any_user.download() if command == "serve" else inspect(any_user)

    running = start_stalled(any_user, MODEL, "--port", "0", command=command)
    try:
        in_use = previews(any_user)
        interrupted = start_stalled(any_user, MODEL, "--port", "0", command=command)
        interrupted.send_signal(signal.SIGINT)
        any_user.finish(interrupted)
        assert (len(in_use), len(previews(any_user))) == (1, 2)
        run_again()
        assert previews(any_user) == in_use
    finally:
        running.kill()
        any_user.finish(running)
    run_again()
    assert previews(any_user) == set()


def test_a_preview_without_its_lock_goes_once_it_is_old_and_a_link_is_not_followed(user):
    young, old, link, target = (
        user.home / f"moesaic-{name}" for name in ("preview-1", "preview-2", "preview-3", "x")
    )
    for folder in (young, old, target):
        folder.mkdir()
    (target / "in-use").touch()
    link.symlink_to(target)
    os.utime(old, (0, 0))
    inspect(user)
    assert set(user.home.iterdir()) == {young, link, target}
    assert (target / "in-use").exists()
