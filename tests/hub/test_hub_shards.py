"""Which weight files are fetched, and how several arrive at once."""

import json
import os
import pty
import re
import threading
import time
from dataclasses import replace

import pytest
from hub_user import NEEDED, TIMEOUT_SECONDS, contents
from mock_hub import MODEL, WEIGHTS, Reply

INDEX = "model.safetensors.index.json"
SMALL_FILES = NEEDED - {WEIGHTS}


def add_weights(hub, *names):
    hub.files |= {name: name.encode() * 1000 for name in names}


def add_index(hub, names, index=INDEX):
    weight_map = {f"tensor.{number}": name for number, name in enumerate(names)}
    hub.files[index] = json.dumps({"weight_map": weight_map}).encode()


def shard(hub, count):
    names = [f"model-{number:05}-of-{count:05}.safetensors" for number in range(1, count + 1)]
    del hub.files[WEIGHTS]
    add_weights(hub, *names)
    add_index(hub, names)
    return names


def test_eight_files_arrive_at_once_and_no_more(any_user):
    hub, together = any_user.hub, threading.Barrier(8, timeout=TIMEOUT_SECONDS / 4)
    seen = []

    def wait_for_seven_more(reply):
        together.wait()
        seen.append(len(hub.storage.requests))
        together.wait()
        return reply

    names = shard(hub, 16)
    for name in names:
        hub.faults[name] = [wait_for_seven_more]
    folder = any_user.download()
    assert contents(folder) == {name: hub.files[name] for name in [*SMALL_FILES, INDEX, *names]}
    assert seen == [8] * 8 + [16] * 8


def test_one_failure_ends_the_rest_and_the_next_run_resumes(any_user):
    hub = any_user.hub
    refused, stalled, whole = shard(hub, 3)

    def once_the_others_are_under_way(_):
        deadline = time.monotonic() + TIMEOUT_SECONDS / 4
        while time.monotonic() < deadline:
            if sorted(path.stat().st_size for path in any_user.home.rglob("*.incomplete")) == [0, 5000]:
                break
            time.sleep(0.05)
        return Reply(403)

    hub.faults[stalled] = [lambda reply: replace(reply, pause=(5000, 600))]
    hub.faults[refused] = [once_the_others_are_under_way]
    assert refused in any_user.refusal(HF_HUB_DOWNLOAD_TIMEOUT="600")
    assert "trying again" not in any_user.log
    assert {path.name for path in any_user.home.rglob("*.safetensors")} <= {whole}
    assert "no complete copy" in any_user.refusal(HF_HUB_OFFLINE="1")

    hub.storage.requests.clear()
    assert (any_user.download() / stalled).read_bytes() == hub.files[stalled]
    assert {request.path[1:]: request.range for request in hub.storage.requests} == {
        refused: None,
        stalled: "bytes=5000-",
    }


def test_a_commit_whose_unnumbered_files_did_not_all_arrive_is_not_complete(user, hub):
    add_weights(hub, "mtp.safetensors")
    hub.faults["mtp.safetensors"] = [lambda _: time.sleep(0.5) or Reply(403)]
    user.refusal()
    assert "no complete copy" in user.refusal(MODEL, "--revision", hub.commit, HF_HUB_OFFLINE="1")


def test_files_with_the_same_bytes_do_not_wait_for_each_other(any_user):
    names = shard(any_user.hub, 4)
    any_user.hub.files |= dict.fromkeys(names, b"same")
    folder = any_user.download()
    assert [(folder / name).read_bytes() for name in names] == [b"same"] * 4
    assert "another process" not in any_user.log


def test_one_bar_counts_all_files(user, hub):
    for number, name in enumerate(shard(hub, 4), start=1):
        hub.faults[name] = [lambda reply, seconds=0.2 * number: replace(reply, pause=(0, seconds))]
    screen, terminal = pty.openpty()
    user.finish(user.start(stderr=terminal))
    written = os.read(screen, 1 << 16).decode()
    os.close(terminal)
    os.close(screen)
    shares = [int(share) for share in re.findall(r"(\d+)% of 128.0 kB[^\r]* 4 files", written)]
    assert len(set(shares)) > 1
    assert shares == sorted(shares)
    assert shares[-1] <= 100


def test_exactly_the_indexs_files_are_fetched_from_any_folder(any_user):
    hub = any_user.hub
    named = ["a.safetensors", "draft/mtp.safetensors", "deep/er #1/b.safetensors", "consolidated.safetensors"]
    hub.subfolders |= {"draft", "deep/er #1"}
    add_weights(hub, *named, "draft/other.safetensors", "old-00001-of-00009.safetensors")
    add_index(hub, ["./a.safetensors", *named])
    folder = any_user.download()
    assert contents(folder) == {name: hub.files[name] for name in [*SMALL_FILES, INDEX, *named]}
    assert sorted(hub.fetched()) == sorted(contents(folder))

    assert any_user.download(HF_HUB_OFFLINE="1") == folder
    (folder / "draft" / "mtp.safetensors").unlink()
    assert "no complete copy" in any_user.refusal(HF_HUB_OFFLINE="1")


def test_a_modelslim_repository_keeps_its_unlisted_files_and_may_have_a_stale_index(any_user):
    hub = any_user.hub
    del hub.files[WEIGHTS]
    weights = ["quant_model_weights-00001-of-00001.safetensors", "mtp.safetensors"]
    add_weights(hub, *weights)
    add_index(hub, weights[:1], "quant_model_weights.safetensors.index.json")
    add_index(hub, ["model-00001-of-00002.safetensors", "gone/model-00002-of-00002.safetensors"])
    folder = any_user.download()
    assert {path.name for path in folder.rglob("*.safetensors")} == set(weights)
    assert any_user.download(HF_HUB_OFFLINE="1") == folder


@pytest.mark.parametrize(
    "name", ["../up.safetensors", "a/../../up.safetensors", "/up.safetensors", "a//b.safetensors", "a\0b", ""]
)
def test_an_index_cannot_name_a_path_outside_the_snapshot(any_user, name):
    add_weights(any_user.hub, name)
    add_index(any_user.hub, [WEIGHTS, name])
    assert "is not a path inside" in any_user.refusal()
    assert any_user.hub.fetched() == [INDEX]


@pytest.mark.parametrize("name", ["absent.safetensors", "absent/b.safetensors"])
def test_a_file_that_the_hub_lacks_is_named_before_any_weights_are_fetched(any_user, name):
    add_index(any_user.hub, [WEIGHTS, name])
    assert f"its index names {name}" in any_user.refusal()
    assert any_user.hub.fetched() == [INDEX]


@pytest.mark.parametrize("index", [b"{", b"[]", b'{"weight_map": {"a": 1}}'])
def test_a_malformed_index_is_named(user, hub, index):
    hub.files[INDEX] = index
    assert INDEX in user.refusal()
