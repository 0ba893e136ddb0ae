"""What a download leaves in the cache, and what it makes of a cache that is already there."""

import fcntl
import time
from pathlib import Path

import pytest
from hub_user import FOLDER_NAME, NEEDED, contents
from mock_hub import MODEL, TOOL_TEMPLATE, WEIGHTS, Reply, blob_name


def test_layout_is_that_of_the_python_client(user, hub):
    folder = user.download()
    assert folder == user.model_folder / "snapshots" / hub.commit
    assert user.has_model(folder)
    blobs = {name: blob_name(name, hub.files[name]) for name in NEEDED}
    assert {path.name: str(path.readlink()) for path in folder.iterdir()} == {
        name: f"../../blobs/{blob}" for name, blob in blobs.items()
    }
    assert set(contents(user.model_folder / "blobs")) == set(blobs.values())
    assert contents(user.model_folder / "refs") == {"main": hub.commit.encode()}


def test_only_what_serving_reads_is_fetched(user, hub):
    wanted = [
        "chat_template.jinja",
        TOOL_TEMPLATE,
        "chat_template.json",
        "tokenizer.model",
        "tiktoken.model",
        "hf_quant_config.json",
        "quant_model_description.json",
        "quant_model_weights.safetensors.index.json",
        "rot #1.safetensors",
    ]
    unwanted = [
        "README.md",
        "pytorch_model.bin",
        "pytorch_model.bin.index.json",
        "model.onnx",
        "onnx/config.json",
        "additional_chat_templates/rag.jinja",
        "original/model.safetensors",
        "consolidated.safetensors",
        "consolidated.safetensors.index.json",
    ]
    hub.files |= {name: name.encode() for name in wanted + unwanted}
    assert set(contents(user.download())) == set(hub.fetched()) == NEEDED | set(wanted)


def test_empty_and_identical_files(user, hub):
    hub.files |= {"chat_template.jinja": b"", "added_tokens.json": b"{}", "special_tokens_map.json": b"{}"}
    assert contents(user.download()) == {
        name: hub.files[name] for name in hub.files.keys() - {"expected.json"}
    }


def test_a_new_commit_fetches_only_what_changed(user, hub):
    old = user.download()
    hub.api.requests.clear()
    assert user.download() == old
    hub.commit = "d1" * 20
    hub.files["generation_config.json"] = b"{}"
    new = user.download()
    assert hub.fetched() == ["generation_config.json"]
    assert new.name == hub.commit
    assert user.has_model(new)
    assert user.download(HF_HUB_OFFLINE="1") == new


def test_an_update_that_fails_leaves_the_old_snapshot_in_use(user, hub):
    old = user.download()
    hub.commit = "d1" * 20
    hub.files[WEIGHTS] = b"newer weights"
    hub.faults[WEIGHTS] = [lambda _: Reply(403)]
    user.refusal()
    assert user.download(HF_HUB_OFFLINE="1") == old


def test_a_truncated_or_deleted_blob_is_fetched_again(user):
    user.download()
    user.blob(WEIGHTS).write_bytes(b"cut")
    user.blob("config.json").unlink()
    assert user.has_model(user.download())


def test_revisions(user, hub):
    hub.revisions.add("refs/pr/7")
    folder = user.download(MODEL, "--revision", hub.commit)
    assert not (user.model_folder / "refs").exists()
    assert user.download(MODEL, "--revision", hub.commit, HF_HUB_OFFLINE="1") == folder
    assert user.download(MODEL, "--revision", "refs/pr/7") == folder
    assert (user.model_folder / "refs/refs/pr/7").read_text() == hub.commit
    assert "HF_HUB_OFFLINE" in user.refusal(HF_HUB_OFFLINE="1")


CACHE_VARIABLES = [
    ("XDG_CACHE_HOME", "huggingface/hub"),
    ("HF_HOME", "hub"),
    ("HUGGINGFACE_HUB_CACHE", ""),
    ("HF_HUB_CACHE", ""),
]


@pytest.mark.parametrize("rank", range(len(CACHE_VARIABLES)))
def test_each_cache_variable_overrides_those_before_it(user, rank):
    folder = user.download(**{name: f"~/{name}" for name, _ in CACHE_VARIABLES[: rank + 1]})
    winner, below = CACHE_VARIABLES[rank]
    assert folder.parents[1] == user.home / winner / below / FOLDER_NAME


def test_offline_mode_sends_nothing(user, hub):
    folder = user.download()
    hub.api.requests.clear()
    assert user.download(HF_HUB_OFFLINE="true") == folder
    assert hub.api.requests == []


def test_with_no_hub_in_reach_the_cached_copy_is_used_and_announced(user, dead_endpoint):
    folder = user.download()
    assert user.download(HF_ENDPOINT=dead_endpoint) == folder
    assert "cached copy" in user.log
    assert dead_endpoint in user.log


@pytest.mark.parametrize("lost", ["config.json", "tokenizer.json", "model-00002-of-00002.safetensors"])
def test_a_partial_snapshot_is_not_used(user, hub, dead_endpoint, lost):
    del hub.files[WEIGHTS]
    hub.files |= {f"model-0000{shard}-of-00002.safetensors": bytes([shard]) for shard in (1, 2)}
    folder = user.download()
    assert user.download(HF_ENDPOINT=dead_endpoint) == folder
    user.blob(lost).unlink()
    assert "cannot reach" in user.refusal(HF_ENDPOINT=dead_endpoint)


def test_waits_for_the_process_that_holds_the_lock_and_takes_its_blob(user, hub):
    lock_path = user.cache / ".locks" / FOLDER_NAME / user.blob(WEIGHTS, ".lock").name
    lock_path.parent.mkdir(parents=True)
    with lock_path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = user.start()
        assert any("Waiting for another process" in line for line in process.stderr)
        time.sleep(0.3)
        user.blob(WEIGHTS).write_bytes(hub.files[WEIGHTS])
    assert user.has_model(Path(user.finish(process).strip()))
    assert WEIGHTS not in hub.fetched()


def test_downloads_side_by_side_fetch_each_file_once(user, hub):
    processes = [user.start() for _ in range(3)]
    folders = [Path(user.finish(process).strip()) for process in processes]
    assert all(user.has_model(folder) for folder in folders)
    assert sorted(hub.fetched()) == sorted(NEEDED)
