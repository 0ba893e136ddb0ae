"""Stored responses: chains, privacy, the bound, and those that run in the background."""

import itertools

import pytest
from agent_protocols import (
    ANSWER,
    CITY,
    FORECAST,
    RESPONSES,
    agent_server,
    events,
    joined_response,
    prompt_of,
    read_events,
    request,
)
from moesaic_server import CHECKPOINTS, Server, wait_until

WEATHER = {"type": "function", "name": "get_weather", "parameters": CITY}
SHORT = {"input": "Hi", "max_output_tokens": 20, "temperature": 0}
ENDLESS = {"input": "Hi", "ignore_eos": True}
ALICE, BOB = {"Authorization": "Bearer alice"}, {"x-api-key": "bob"}


@pytest.fixture(scope="module")
def roomy():
    """Its context is so long that a response with `ignore_eos` does not end within a test."""
    with long_server() as server:
        yield server


def long_server():
    flags = ["--max-model-len", "200k", "--threads", 1, "--shutdown-timeout", 0]
    return Server(CHECKPOINTS / "qwen3-moe-w8a8-dynamic", *flags, env={"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"})


def path(response, tail=""):
    return f"{RESPONSES}/{response['id']}{tail}"


def resume(server, response, after):
    connection = server.connect()
    connection.request("GET", path(response, f"?stream=true&starting_after={after}"))
    return read_events(connection)


def test_a_chain_has_the_prompt_of_the_whole_conversation(agent):
    shared = {"tools": [WEATHER], "instructions": "NEW"}
    question = [{"role": "system", "content": "KEPT"}, {"role": "user", "content": "Weather?"}]
    first = joined_response(events(agent, RESPONSES, input=question, tools=[WEATHER], instructions="DROPPED"))
    assert agent.call(path(first)) == first
    result = {"type": "function_call_output", "call_id": first["output"][1]["call_id"], "output": FORECAST}
    second = agent.call(RESPONSES, shared | {"input": [result], "previous_response_id": first["id"]})
    assert second["output"][-1]["content"][0]["text"] == ANSWER

    history = [*question, *first["output"], result, *second["output"], {"role": "user", "content": "And?"}]
    references = [{"type": "item_reference", "id": item["id"]} if "id" in item else item for item in history]
    replies = [
        agent.call(RESPONSES, shared | fields)
        for fields in (
            {"input": history},
            {"input": references},
            {"input": "And?", "previous_response_id": second["id"]},
        )
    ]
    (prompt,) = {prompt_of(agent, reply) for reply in replies}
    assert [words in prompt for words in ("KEPT", "NEW", "DROPPED")] == [True, True, False]


def test_input_items_come_in_pages(agent):
    first = agent.call(RESPONSES, {"input": "one"})
    second = agent.call(
        RESPONSES, {"input": [{"role": "user", "content": ["two"]}], "previous_response_id": first["id"]}
    )
    page = agent.call(path(second, "/input_items?order=asc&limit=3"))
    assert (page["data"][0]["content"], page["data"][1:], page["has_more"]) == (
        [{"type": "input_text", "text": "one"}],
        first["output"],
        True,
    )
    rest = agent.call(path(second, f"/input_items?order=asc&after={page['last_id']}"))
    assert (rest["data"][0]["content"][0]["text"], rest["has_more"]) == ("two", False)
    assert agent.call(path(second, "/input_items"))["data"] == (page["data"] + rest["data"])[::-1]
    for query in "limit=0", "order=up", "after=nothing":
        status, reply = agent.exchange(path(second, f"/input_items?{query}"))
        assert (status, reply["error"]["param"]) == (400, query.split("=")[0])


def uses_of(server, response, headers=None):
    """Returns the status of each way to reach a response, with deletion last."""
    reference = {"input": [{"id": response["output"][0]["id"]}]}
    return [
        server.exchange(path(response), None, headers)[0],
        server.exchange(path(response, "/input_items"), None, headers)[0],
        server.exchange(RESPONSES, {"input": "a", "previous_response_id": response["id"]}, headers)[0],
        server.exchange(f"{RESPONSES}/input_tokens", {"previous_response_id": response["id"]}, headers)[0],
        server.exchange(RESPONSES, reference, headers)[0],
        request(server, "POST", path(response, "/cancel"), headers)[0],
        request(server, "DELETE", path(response), headers)[0],
    ]


def test_a_response_is_gone_once_deleted_or_if_never_stored(agent):
    stored = agent.call(RESPONSES, {"input": "Go"})
    assert uses_of(agent, stored) == [200, 200, 200, 200, 200, 400, 200]
    assert (
        uses_of(agent, stored)
        == uses_of(agent, agent.call(RESPONSES, {"input": "Go", "store": False}))
        == [404] * 7
    )


def test_each_key_has_its_own_store_and_cannot_push_out_a_smaller_one():
    with agent_server("--api-key", "alice", "bob", "--responses-store-bytes", "100k") as server:

        def create(headers, size=0):
            status, reply = server.exchange(
                RESPONSES, {"input": "Go", "metadata": {"a": "x" * size}}, headers | {"X-Request-Id": "same"}
            )
            assert status == 200
            return reply

        def is_stored(response, headers):
            return server.exchange(path(response), None, headers)[0] == 200

        alices = create(ALICE)
        assert uses_of(server, alices, BOB) == [404] * 7
        assert uses_of(server, alices) == [401] * 7
        bobs = [create(BOB, 10_000) for _ in range(20)]
        kept = [is_stored(response, BOB) for response in bobs]
        assert kept == sorted(kept)
        assert 5 <= sum(kept) < 10
        assert not is_stored(create(BOB, 200_000), BOB)
        assert [is_stored(response, BOB) for response in bobs] == kept
        assert is_stored(alices, ALICE)


@pytest.mark.parametrize(("flags", "variable"), [(["--responses-store-bytes", 0], "1"), ([], "0")])
def test_a_server_may_store_nothing(flags, variable):
    with agent_server(*flags, env={"VLLM_ENABLE_RESPONSES_API_STORE": variable}) as server:
        assert "RESPONSES_API_STORE" not in server.log()
        response = server.call(RESPONSES, {"input": "Go"})
        assert (response["store"], server.exchange(path(response))[0]) == (False, 404)
        assert server.exchange(RESPONSES, {"input": "Go", "background": True})[0] == 400


def test_references_cannot_outgrow_the_limit_on_a_body(agent):
    first = agent.call(RESPONSES, {"input": [{"role": "user", "content": "Go", "pad": "x" * (17 << 20)}]})
    again = {
        "input": [{"role": "user", "content": "Go", "pad": "x" * (17 << 20)}],
        "previous_response_id": first["id"],
    }
    status, reply = agent.exchange(RESPONSES, again)
    assert (status, reply["error"]["message"]) == (
        400,
        f"`input` brings the conversation to over {32 << 20} bytes",
    )


def test_a_background_response_is_polled(roomy):
    queued = roomy.call(RESPONSES, SHORT | {"background": True})
    assert (queued["status"], queued["output"]) == ("queued", [])
    wait_until(lambda: roomy.call(path(queued))["usage"])
    done, direct = roomy.call(path(queued)), roomy.call(RESPONSES, SHORT)
    assert (done["status"], done["output"][0]["content"]) == (
        direct["status"],
        direct["output"][0]["content"],
    )
    assert roomy.exchange(path(queued, "?stream=true"))[1]["error"]["param"] == "stream"


def test_cancelling_keeps_what_was_written_and_frees_the_engine(roomy):
    running = roomy.call(RESPONSES, ENDLESS | {"background": True})
    wait_until(lambda: roomy.call(path(running))["output"])
    status, reply = roomy.exchange(RESPONSES, {"input": "a", "previous_response_id": running["id"]})
    assert (status, reply["error"]["param"]) == (400, "previous_response_id")
    status, cancelled = request(roomy, "POST", path(running, "/cancel"))
    assert (status, cancelled["status"], cancelled["output"][0]["status"]) == (200, "cancelled", "incomplete")
    roomy.wait_until_idle()
    assert request(roomy, "POST", path(running, "/cancel"))[1] == roomy.call(path(running)) == cancelled


def test_deleting_a_running_response_stops_it(roomy):
    running = roomy.call(RESPONSES, ENDLESS | {"background": True})
    assert request(roomy, "DELETE", path(running)) == (
        200,
        {"id": running["id"], "object": "response.deleted", "deleted": True},
    )
    roomy.wait_until_idle()
    assert roomy.exchange(path(running))[0] == 404


def test_a_disconnect_cancels_a_response_that_is_not_in_the_background(roomy):
    stream = events(roomy, RESPONSES, **ENDLESS)
    response = next(stream)["response"]
    stream.close()
    roomy.wait_until_idle()
    wait_until(lambda: roomy.call(path(response))["status"] == "cancelled")


def test_a_background_stream_outlives_its_client_and_resumes(roomy):
    stream = events(roomy, RESPONSES, **ENDLESS, background=True)
    seen = list(itertools.islice(stream, 6))
    stream.close()
    response = seen[0]["response"]
    resumed = resume(roomy, response, 5)
    seen += itertools.islice(resumed, 30)
    assert request(roomy, "POST", path(response, "/cancel"))[0] == 200
    seen += resumed
    assert joined_response(seen) == roomy.call(path(response))
    assert list(resume(roomy, response, -1)) == seen
    assert list(resume(roomy, response, 10**9)) == []
    with roomy.socket() as client:
        client.sendall(f"HEAD {path(response)}?stream=true HTTP/1.0\r\n\r\n".encode())
        assert client.makefile("rb").read().split(b"\r\n\r\n")[1] == b""


@pytest.mark.parametrize("is_resumed", [False, True])
def test_the_server_stops_while_responses_run_in_the_background(is_resumed):
    with long_server() as server:
        server.call(RESPONSES, ENDLESS | {"background": True})
        stream = events(server, RESPONSES, **ENDLESS, background=True)
        response = next(stream)["response"]
        if is_resumed:
            stream.close()
            stream = resume(server, response, 0)
            next(stream)
        server.process.terminate()
        assert list(stream)[-1]["response"]["error"]["message"] == "the server is shutting down"
        assert server.process.wait() == 0
