"""Agents' SDKs, with only a base URL, a key and a model's name given, each run a tool loop of two turns."""

import agents
import anthropic
import openai
import openapi_spec_validator
import pydantic
import pydantic_ai
import pytest
from agent_protocols import ANSWER, CITY, FORECAST, THOUGHT, agent_server, calling_script
from moesaic_server import wait_until
from sdk_loops import LOOPS, QUESTION, point_sdks_at, run_async

TOOL = {"type": "function", "name": "get_weather", "parameters": CITY, "strict": False}


@pytest.fixture(scope="module")
def server():
    with agent_server("--api-key", "key") as started:
        yield started


@pytest.fixture(autouse=True)
def environment(server, monkeypatch):
    point_sdks_at(server, monkeypatch)


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("loop", LOOPS, ids=lambda loop: loop.__name__)
def test_a_tool_loop(loop, streamed):
    asked = []

    def get_weather(city: str) -> str:
        """Gives today's weather in a city."""
        asked.append(city)
        return FORECAST

    assert loop("agent", get_weather, streamed) == ANSWER
    assert asked == ["Paris"]


def test_openai_agents_with_the_settings_of_its_default_model(monkeypatch):
    with agent_server("--api-key", "key", "--served-model-name", agents.models.get_default_model()) as own:
        point_sdks_at(own, monkeypatch)
        tool = agents.function_tool(lambda city: FORECAST, name_override="get_weather", strict_mode=False)
        result = run_async(agents.Runner.run(agents.Agent("forecaster", tools=[tool]), QUESTION))
    assert result.final_output.endswith(ANSWER)


class Place(pydantic.BaseModel):
    city: str


def test_pydantic_ai_gets_typed_output(monkeypatch):
    with agent_server("--api-key", "key", script=calling_script("final_result")) as own:
        point_sdks_at(own, monkeypatch)
        for provider in "openai", "anthropic":
            agent = pydantic_ai.Agent(f"{provider}:agent", output_type=Place)
            assert run_async(agent.run(QUESTION)).output == Place(city="Paris")


def test_responses_fit_the_types_of_the_openai_sdk():
    client = openai.OpenAI(_strict_response_validation=True)
    custom = {"type": "custom", "name": "get_weather"}
    for more in {"tools": [TOOL]}, {"tools": [custom]}, {"top_logprobs": 2}, {"max_output_tokens": 3}:
        response = client.responses.create(model="agent", input=QUESTION, **more)
        assert response.output[0].content[0].text == THOUGHT
        assert len(list(client.responses.create(model="agent", input=QUESTION, stream=True, **more))) > 8
        following = client.responses.create(model="agent", input="And?", previous_response_id=response.id)
        assert len(list(client.responses.input_items.list(following.id, limit=1))) == len(response.output) + 2


def test_the_openai_sdk_uses_the_store():
    client = openai.OpenAI(_strict_response_validation=True)
    assert client.models.retrieve("agent").id == "agent"
    queued = client.responses.create(model="agent", input=QUESTION, background=True)
    wait_until(lambda: client.responses.retrieve(queued.id).status == "completed")
    counted = client.responses.input_tokens.count(model="agent", input=QUESTION)
    assert counted.input_tokens == client.responses.retrieve(queued.id).usage.input_tokens
    client.responses.delete(queued.id)
    with pytest.raises(openai.NotFoundError):
        client.responses.retrieve(queued.id)

    with client.responses.create(model="agent", input=QUESTION, background=True, stream=True) as stream:
        created = next(stream)
    with client.responses.stream(response_id=created.response.id, starting_after=3) as resumed:
        assert next(iter(resumed)).sequence_number == 4
        assert "get_weather" in resumed.get_final_response().output_text


def test_messages_fit_the_types_of_the_anthropic_sdk():
    client = anthropic.Anthropic(_strict_response_validation=True)
    assert [model.id for model in client.models.list()] == [client.models.retrieve("agent").display_name]
    prompt = {
        "model": "agent",
        "messages": [{"role": "user", "content": QUESTION}],
        "tools": [{"name": "get_weather", "input_schema": CITY, "eager_input_streaming": True}],
        "thinking": {"type": "enabled", "budget_tokens": 1024},
    }
    whole = client.messages.create(max_tokens=2048, **prompt)
    with client.messages.stream(max_tokens=2048, **prompt) as stream:
        streamed = stream.get_final_message()
    for message in whole, streamed:
        assert (message.content[0].thinking, message.content[1].input) == (THOUGHT, {"city": "Paris"})
    usage = streamed.usage
    assert usage.cache_read_input_tokens > usage.input_tokens
    assert (
        client.messages.count_tokens(**prompt).input_tokens
        == usage.input_tokens + usage.cache_read_input_tokens
    )


def test_the_sdks_raise_their_own_errors():
    with pytest.raises(openai.BadRequestError, match="web_search") as refusal:
        openai.OpenAI().responses.create(model="agent", input=QUESTION, tools=[{"type": "web_search"}])
    assert refusal.value.param == "tools"
    impossible = {
        "guided_choice": ["a"],
        "allowed_token_ids": [5],
        "chat_template_kwargs": {"enable_thinking": False},
    }
    with pytest.raises(openai.APIError, match="token"):
        list(
            openai.OpenAI().responses.create(
                model="agent", input=QUESTION, stream=True, extra_body=impossible
            )
        )
    ask = {"model": "agent", "max_tokens": 9, "messages": [{"role": "user", "content": QUESTION}]}
    with pytest.raises(anthropic.APIStatusError, match="invalid_request_error"):
        list(anthropic.Anthropic().messages.create(**ask, stream=True, extra_body=impossible))
    with pytest.raises(anthropic.AuthenticationError):
        anthropic.Anthropic(api_key="wrong").messages.create(**ask)


def test_the_description_is_valid_openapi(server):
    status, description = server.exchange("/openapi.json", None, {"x-api-key": "key"})
    assert status == 200
    openapi_spec_validator.validate(description)
