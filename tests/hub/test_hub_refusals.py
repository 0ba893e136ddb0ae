"""Each failure ends in one line that names its cause."""

import time

import pytest
from hub_user import NEEDED, contents
from mock_hub import MODEL, WEIGHTS, Reply


def test_a_folder_wins_over_a_model_of_the_same_name(user, hub):
    (user.home / MODEL).mkdir(parents=True)
    assert user.home / user.download() == user.home / MODEL
    assert hub.api.requests == []


@pytest.mark.parametrize(
    "path", ["./qwen", "/no/such/qwen", "models/qwen/30b", "qwen/", "../qwen", "my model"]
)
def test_a_mistyped_path_is_a_missing_folder(user, hub, path):
    assert f"{path}: no such folder" in user.refusal(path)
    assert hub.api.requests == []


@pytest.mark.parametrize("path", ["confg.json", "C.JSON", "./confg.json", "models/qwen/config.json"])
def test_a_mistyped_config_is_a_missing_file(user, hub, path):
    assert f"{path}: no such file" in user.finish(user.start(path, command="inspect"))
    assert hub.api.requests == []


def test_an_id_with_an_owner_may_end_in_json(user, hub):
    assert "HTTP 404" in user.refusal("example/tiny.json")


def test_a_tag_after_a_colon_is_told_to_be_a_revision(user, hub):
    assert f"give {MODEL} --revision main. " in user.refusal(f"{MODEL}:main", "--port", "0", command="serve")
    assert hub.api.requests == []


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply(401), [MODEL, "HTTP 401", "HF_TOKEN"]),
        (Reply(403), [MODEL, "HTTP 403", "HF_TOKEN"]),
        (Reply(403, headers={"X-Error-Code": "GatedRepo"}), [MODEL, "gated", "HF_TOKEN"]),
        (Reply(404), [MODEL, "HTTP 404", "not a folder"]),
        (Reply(503), [MODEL, "HTTP 503"]),
        (Reply(200, b"<html>Sign in to this network</html>"), [MODEL, "invalid JSON"]),
        (Reply(200, b"[]"), [MODEL, "does not answer like a model hub"]),
    ],
)
def test_the_hubs_refusals(user, hub, reply, words):
    hub.refusal = reply
    line = user.refusal()
    assert [word for word in words if word not in line] == []
    assert user.log == line + "\n"
    assert not user.cache.exists()


def test_an_expired_token_is_called_that(user, hub):
    hub.refusal = Reply(401, headers={"X-Error-Message": "OAuth token has expired"})
    line = user.refusal(HF_TOKEN="hf_oauth_old")
    assert "the token has expired" in line
    assert "hf auth login" in line
    assert "hf_oauth_old" not in line


def test_a_file_that_only_xet_serves(user, hub):
    size = 50 * 10**9 + 1
    hub.listed_as[WEIGHTS] = {"lfs": {"oid": user.blob(WEIGHTS).name, "size": size}}
    with user.blob(WEIGHTS, ".incomplete").open("wb") as sparse:  # so that the disk has room for the rest
        sparse.truncate(size - 1)
    hub.faults[WEIGHTS] = [lambda _: Reply(400)]
    line = user.refusal()
    user.blob(WEIGHTS, ".incomplete").unlink()
    assert [words for words in (WEIGHTS, "over 50 GB", "Xet", "hf download") if words not in line] == []


def test_an_unknown_revision_is_named(user):
    assert "revision v2" in user.refusal(MODEL, "--revision", "v2")


def test_a_gated_model_whose_listing_is_public(user, hub):
    hub.listed_as[WEIGHTS] = {"lfs": {"oid": "*" * 64, "size": 1}}
    assert "is gated" in user.refusal()


@pytest.mark.parametrize(("name", "words"), [(WEIGHTS, "no .safetensors"), ("config.json", "no config.json")])
def test_a_model_that_could_not_be_served_is_not_fetched(user, hub, name, words):
    del hub.files[name]
    assert words in user.refusal()
    assert hub.fetched() == []


def test_no_hub_in_reach_fails_promptly(user, dead_endpoint):
    start = time.monotonic()
    line = user.refusal(HF_ENDPOINT=dead_endpoint, HF_HUB_ETAG_TIMEOUT="1500000000")
    assert time.monotonic() - start < 5
    assert f"cannot reach {dead_endpoint}" in line


def test_a_connection_that_never_opens_fails_whatever_the_timeout(user, held_port, dead_endpoint):
    held_port.listen()
    endpoint = dead_endpoint.replace("http:", "https:")
    start = time.monotonic()
    assert "cannot reach" in user.refusal(HF_ENDPOINT=endpoint, HF_HUB_ETAG_TIMEOUT="1500000000")
    assert time.monotonic() - start < 10


def test_a_silent_hub_times_out(user, held_port, dead_endpoint):
    held_port.listen()
    assert "no answer for 1 s" in user.refusal(HF_ENDPOINT=dead_endpoint, HF_HUB_ETAG_TIMEOUT="1")


def test_a_malformed_variable_is_named(user, hub):
    assert "HF_HUB_DOWNLOAD_TIMEOUT" in user.refusal(HF_HUB_DOWNLOAD_TIMEOUT="soon")
    assert "HF_ENDPOINT" in user.refusal(HF_ENDPOINT=hub.api.url.removeprefix("http://"))


def test_a_model_larger_than_the_disk_is_not_begun(user, hub):
    hub.listed_as[WEIGHTS] = {"lfs": {"oid": "a" * 64, "size": 10**18}}
    assert "more on the disk" in user.refusal()
    assert hub.fetched() == []


def test_a_disk_that_fills_up(user):
    user.blob(WEIGHTS, ".incomplete").symlink_to("/dev/full")
    assert "No space left on device" in user.refusal()
    assert not user.blob(WEIGHTS).exists()


def test_a_cache_that_cannot_be_created(user):
    (user.home / "file").touch()
    line = user.refusal(HF_HUB_CACHE=str(user.home / "file"))
    assert str(user.home / "file") in line
    assert "Not a directory" in line


def test_file_names_cannot_leave_the_snapshot(user, hub):
    names = ["../up.safetensors", str(user.home / "absolute.safetensors"), "config.json\0.safetensors", ".."]
    hub.files |= dict.fromkeys(names, b"stray")
    assert set(contents(user.download())) == set(hub.fetched()) == NEEDED


def test_hashes_commits_and_revisions_cannot_leave_the_cache(user, hub):
    outside = "../" * 4 + "a" * 28
    hub.listed_as["config.json"] = {"oid": outside}
    assert "malformed hash" in user.refusal()
    hub.commit = outside
    assert "malformed commit" in user.refusal()
    assert "not the name of a branch" in user.refusal(MODEL, "--revision", outside)
    assert list(user.home.iterdir()) == []
