"""Hub ids under VLLM_USE_MODELSCOPE."""

import shutil
from contextlib import closing
from dataclasses import replace

import pytest
from hub_user import NEEDED, User
from mock_hub import CHECKPOINT, MODEL, TOOL_TEMPLATE, WEIGHTS, MockModelScope, Reply

SNAPSHOTS = "models/example--tiny-moe/snapshots"


@pytest.fixture
def hub():
    with closing(MockModelScope()) as running:
        yield running


@pytest.fixture
def user(tmp_path, hub, dead_endpoint):
    person = User(tmp_path, hub)
    person.cache = tmp_path / ".cache" / "modelscope"
    person.environment |= {
        "VLLM_USE_MODELSCOPE": "True",
        "MODELSCOPE_ENDPOINT": hub.api.url,
        "HF_ENDPOINT": dead_endpoint,
    }
    return person


def test_a_download_has_the_python_clients_layout_and_is_not_repeated(user, hub):
    folder = user.download()
    assert folder == user.cache / SNAPSHOTS / "master"
    assert user.has_model(folder)
    assert not any(path.is_symlink() for path in folder.iterdir())
    hub.api.requests.clear()
    assert user.download() == user.download(HF_HUB_OFFLINE="1") == folder
    assert hub.api.requests == []


def test_the_template_for_tools_is_fetched_from_its_folder(user, hub):
    hub.files[TOOL_TEMPLATE] = b"{{ tools }}"
    assert (user.download() / TOOL_TEMPLATE).read_bytes() == b"{{ tools }}"


def test_the_cache_can_be_moved(user):
    moved = {"MODELSCOPE_CACHE": str(user.home / "a")}
    assert user.download(**moved) == user.home / "a" / SNAPSHOTS / "master"
    assert user.download(MODEL, "--download-dir", "b", **moved) == user.home / "b" / SNAPSHOTS / "master"


@pytest.mark.parametrize(
    "place", ["hub/models/Qwen/Q1___5", "models/Qwen/Q1___5", "hub/Qwen/Q1___5", "Qwen/Q1.5"]
)
def test_an_older_clients_copy_is_used_for_the_default_branch_only(user, hub, place):
    folder = shutil.copytree(CHECKPOINT, user.cache / place)
    assert user.download("Qwen/Q1.5") == folder
    assert hub.api.requests == []
    assert "revision v2" in user.refusal("Qwen/Q1.5", "--revision", "v2")


def test_a_partial_copy_is_completed_in_place_without_its_stale_files(user, hub):
    folder = user.cache / "hub" / "models" / MODEL
    folder.mkdir(parents=True)
    (folder / "tokenizer.json").write_bytes(hub.files["tokenizer.json"])
    (folder / "config.json").write_bytes(hub.files["config.json"][::-1])
    assert user.download() == folder
    assert user.has_model(folder)
    assert set(hub.fetched()) == NEEDED - {"tokenizer.json"}


def test_a_revision_has_its_own_folder(user, hub):
    hub.revisions = {"v1.0+x"}
    assert user.download(MODEL, "--revision", "v1.0+x") == user.cache / SNAPSHOTS / "v1.0+x"


def test_a_later_run_resumes(user, hub):
    hub.faults[WEIGHTS] = [lambda reply: replace(reply, cut_after=5000), lambda _: Reply(404)]
    assert WEIGHTS in user.refusal()
    assert "no complete copy" in user.refusal(HF_HUB_OFFLINE="1")
    hub.storage.requests.clear()
    assert user.has_model(user.download())
    assert hub.weight_ranges() == ["bytes=5000-"]


def test_a_download_that_broke_off_between_unnumbered_files_is_resumed(user, hub):
    hub.files["mtp.safetensors"] = b"draft layer"
    hub.faults["mtp.safetensors"] = [lambda _: Reply(404)]
    assert "mtp.safetensors" in user.refusal()
    assert "no complete copy" in user.refusal(HF_HUB_OFFLINE="1")
    assert (user.download() / "mtp.safetensors").read_bytes() == b"draft layer"
    user.download(HF_HUB_OFFLINE="1")


def test_a_damaged_file_never_gets_its_name(user, hub):
    hub.faults[WEIGHTS] = [lambda reply: replace(reply, body=reply.body[::-1])]
    assert "arrived damaged" in user.refusal()
    assert not (user.cache / SNAPSHOTS / "master" / WEIGHTS).exists()
    assert user.has_model(user.download())


def test_downloads_side_by_side_fetch_the_weights_once(user, hub):
    processes = [user.start() for _ in range(3)]
    assert len({user.finish(process) for process in processes}) == 1
    assert [process.returncode for process in processes] == [0] * 3
    assert hub.weight_ranges() == [None]


def test_only_its_own_token_is_sent_and_only_to_the_hub(user, hub):
    user.download(MODEL, "--hf-token", "other", MODELSCOPE_API_TOKEN="secret\n", HF_TOKEN="other")
    assert {(r.authorization, r.cookie) for r in hub.api.requests} == {
        ("Bearer secret", "m_session_id=secret")
    }
    assert {(r.authorization, r.cookie) for r in hub.storage.requests} == {(None, None)}


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply(403), "MODELSCOPE_API_TOKEN"),
        (Reply(404), "HTTP 404"),
        (Reply(200, b'{"Code": 10010205001, "Message": "no such model"}'), "no such model"),
        (Reply(200, b'{"Code": 200, "Data": {"Files": null}}'), "no .safetensors"),
        (Reply(200, b"[]"), "does not answer like a model hub"),
    ],
)
def test_the_hubs_refusals(user, hub, reply, words):
    hub.refusal = reply
    assert words in user.refusal()
    assert not user.cache.exists()


def test_names_and_hashes_cannot_leave_the_cache(user, hub):
    hub.listed_as["config.json"] = {"Sha256": "../" * 4 + "a" * 52}
    assert "malformed hash" in user.refusal()
    assert "OWNER/NAME" in user.refusal("tiny-moe")
    hub.listed_as.clear()
    hub.files["../up.safetensors"] = b"stray"
    assert user.has_model(user.download())
    assert set(hub.fetched()) == NEEDED
