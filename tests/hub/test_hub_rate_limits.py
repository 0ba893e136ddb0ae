"""A hub's rate limit is waited out, within bounds."""

import signal
import time
from email.utils import formatdate

import pytest
from mock_hub import WEIGHTS, Reply

WRONG_CLOCK = 10**9
TWO_SECONDS = {
    "seconds": Reply(429, headers={"Retry-After": "2"}),
    "date": Reply(
        503,
        headers={
            "Date": formatdate(WRONG_CLOCK, usegmt=True),
            "Retry-After": formatdate(WRONG_CLOCK + 2, usegmt=True),
        },
    ),
    "quota": Reply(429, headers={"RateLimit": '"pages";r=70;t=280, "api"; r=0; t=2'}),
}


def limit(seconds):
    return Reply(429, b"Slow down", {"Retry-After": str(seconds)})


@pytest.mark.parametrize("form", TWO_SECONDS)
def test_a_listing_waits_as_long_as_it_is_told(user, hub, form):
    hub.first_replies = [TWO_SECONDS[form]]
    assert user.has_model(user.download())
    assert hub.api.requests[1].arrived - hub.api.requests[0].arrived >= 2
    assert "waiting 2 s for its rate limit (at most 900 s in all)" in user.log


def test_both_hubs_wait_in_listings_and_in_files(any_user):
    hub = any_user.hub
    hub.first_replies = [limit(0)]
    hub.faults[WEIGHTS] = [lambda _: Reply(503, headers={"Retry-After": "1"})]
    assert any_user.has_model(any_user.download())
    refused, repeated = hub.storage.requests
    assert repeated.arrived - refused.arrived >= 1
    assert any_user.log.count("waiting 1 s") == 2


def test_advice_that_cannot_be_read_is_replaced_by_growing_waits(user, hub):
    hub.first_replies = [limit("soon"), limit("nan")]
    assert user.has_model(user.download())
    assert user.log.index("waiting 1 s") < user.log.index("waiting 2 s")


def test_a_busy_reply_with_quota_left_is_no_rate_limit(user, hub):
    hub.first_replies = [Reply(503, headers={"RateLimit": '"api";r=499;t=290'})]
    assert user.has_model(user.download())
    assert "rate limit" not in user.log


@pytest.mark.parametrize("seconds", [901, 10**30])
def test_a_wait_past_the_bound_is_not_begun(any_user, seconds):
    any_user.hub.faults[WEIGHTS] = [lambda _: limit(seconds)]
    line = any_user.refusal()
    assert WEIGHTS in line
    assert "would exceed the bound of 900 s" in line


def test_a_limit_that_never_lifts_ends_the_command(user, hub):
    hub.refusal = limit(1)
    assert "has outlasted 10 waits" in user.refusal()
    assert len(hub.api.requests) == 11


def test_a_cached_copy_is_used_rather_than_wait_long(user, hub):
    folder = user.download()
    hub.refusal = limit(300)
    assert user.download() == folder
    assert "cached copy" in user.log


def test_ctrl_c_ends_a_wait(user, hub):
    hub.faults[WEIGHTS] = [lambda _: limit(600)]
    process = user.start()
    assert any("waiting 600 s" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    assert user.finish(process) == ""
    assert process.returncode == -signal.SIGINT


def test_one_limit_pauses_every_connection(user, hub):
    """The eight largest files go first. Seven end during the pause, and their connections must not go on."""

    def after_the_limit(reply):
        time.sleep(1)
        return reply

    shards = {f"extra-{size}.safetensors": bytes(size) for size in range(1, 12)}
    hub.files |= shards
    hub.faults[WEIGHTS] = [lambda _: limit(2)]
    for name in list(shards)[-7:]:
        hub.faults[name] = [after_the_limit]
    user.download()
    refused = next(request for request in hub.storage.requests if request.path == f"/{WEIGHTS}")
    queued = [request for request in hub.storage.requests if request.path[1:] in list(shards)[:4]]
    assert [request.arrived - refused.arrived >= 2 for request in queued] == [True] * 4
