"""The openai package and guidellm, as they come, against the tiny checkpoints."""

import json
import subprocess
import sys
from typing import Annotated, Literal

import jsonschema
import openai
import pydantic
import pytest
from moesaic_server import CHECKPOINTS, PATIENCE, Server, environment

MODELS = {
    "qwen3-moe-bf16": "--reasoning-parser qwen3 --tool-call-parser hermes",
    "pangu-bf16": "--reasoning-parser pangu --tool-call-parser pangu",
}
WEATHER_TOOL = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    },
}


def start(checkpoint):
    flags = ("--served-model-name", "tiny", "--threads", 1, "--enable-auto-tool-choice")
    return Server(CHECKPOINTS / checkpoint, *flags, *MODELS[checkpoint].split())


@pytest.fixture(scope="module", params=MODELS)
def checkpoint(request):
    return request.param


@pytest.fixture(scope="module")
def client(checkpoint):
    with start(checkpoint) as server, openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client:
        yield client


@pytest.fixture
def ask(checkpoint):
    def arguments(question, **more):
        return {
            "model": "tiny",
            "messages": [{"role": "user", "content": question}],
            "temperature": 0,
            "max_tokens": 400,
            # Pangu's template leaves the BOS to the tokenizer.
            "extra_body": {"add_special_tokens": checkpoint.startswith("pangu")},
        } | more

    return arguments


def whole_and_streamed(client, request):
    """The one choice, as the server sends it whole and as the package puts the stream together."""
    with client.chat.completions.stream(**request) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
        streamed = stream.get_final_completion()
    assert len(chunks) > 2
    return [client.chat.completions.create(**request).choices[0], streamed.choices[0]]


def test_lists_the_model(client):
    assert [model.id for model in client.models.list()] == ["tiny"]


def test_chats(client, ask):
    for choice in whole_and_streamed(client, ask("你是谁？")):
        assert (
            choice.message.reasoning.strip() == choice.message.reasoning_content.strip() == "用户问我是谁。"
        )
        assert choice.message.content.strip() == "我是一个会讲故事的小模型。🙂"
        assert choice.finish_reason == "stop"


def test_finds_the_call_that_the_model_makes(client, ask):
    for choice in whole_and_streamed(client, ask("What is the weather in Paris?", tools=[WEATHER_TOOL])):
        [call] = choice.message.tool_calls
        assert (call.function.name, json.loads(call.function.arguments)) == ("get_weather", {"city": "Paris"})
        assert call.id.startswith("chatcmpl-tool-")
        assert not choice.message.content
        assert choice.finish_reason == "tool_calls"


class Lamp(pydantic.BaseModel):
    colour: Literal["red", "green"]
    lit: bool


@pytest.mark.parametrize(
    ("tool_choice", "finish_reason"),
    [("required", "tool_calls"), ({"type": "function", "function": {"name": "Lamp"}}, "stop")],
    ids=["required", "named"],
)
def test_forces_a_call(client, ask, tool_choice, finish_reason):
    tools = [openai.pydantic_function_tool(Lamp)]
    request = ask("你是谁？", tools=tools, tool_choice=tool_choice, parallel_tool_calls=False)
    # The model knows this question only without tools, so it may never end its reasoning.
    request["extra_body"]["chat_template_kwargs"] = {"enable_thinking": False}
    for choice in whole_and_streamed(client, request):
        [call] = choice.message.tool_calls
        assert call.function.name == "Lamp"
        Lamp.model_validate_json(call.function.arguments)
        assert choice.finish_reason == finish_reason


class Room(pydantic.BaseModel):
    name: Annotated[str, pydantic.Field(max_length=8)]
    floor: Annotated[int, pydantic.Field(ge=-2, le=40)] | None
    lamps: Annotated[list[Lamp], pydantic.Field(min_length=1, max_length=2)]


def test_parses_json_after_the_reasoning(client, ask):
    message = client.chat.completions.parse(**ask("你是谁？", response_format=Room)).choices[0].message
    assert message.reasoning.strip() == "用户问我是谁。"
    assert isinstance(message.parsed, Room)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of the completions route
def test_every_sample_satisfies_the_schema(client):
    schema = Room.model_json_schema()
    reply = client.completions.create(
        model="tiny",
        prompt="Once",
        n=32,
        seed=1,
        temperature=2,
        max_tokens=400,
        extra_body={"structured_outputs": {"json": schema}},
    )
    assert len({choice.text for choice in reply.choices}) == 32
    for choice in reply.choices:
        jsonschema.validate(json.loads(choice.text), schema)


def test_raises_for_a_schema_that_cannot_be_enforced(client, ask):
    schema = {"type": "string", "pattern": r"^(.+)\1$"}
    response_format = {"type": "json_schema", "json_schema": {"name": "twice", "schema": schema}}
    with pytest.raises(openai.BadRequestError, match="pattern"):
        client.chat.completions.create(**ask("Hello", response_format=response_format))


def test_guidellm_completes_a_run(tmp_path):
    report = tmp_path / "report.json"
    with start("qwen3-moe-bf16") as server:
        options = {
            "--backend": f"kind=openai_http,target={server.url}",
            "--tokenizer": f"kind=huggingface_auto,model={CHECKPOINTS / 'qwen3-moe-bf16'}",
            "--data": "kind=synthetic_text,prompt_tokens=32,output_tokens=16",
            "--profile": "kind=concurrent,streams=2",
            "--constraint": "kind=max_requests,count=8",
            "--output": f"kind=json,path={report}",
        }
        subprocess.run(
            [sys.executable, "-m", "guidellm", "run", "--disable-progress", *sum(options.items(), ())],
            cwd=tmp_path,
            env=environment(HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path)),
            timeout=5 * PATIENCE,
            check=True,
        )
    [benchmark] = json.loads(report.read_text(encoding="utf-8"))["benchmarks"]
    assert benchmark["requests"]["errored"] == []
    assert [request["output_tokens"] for request in benchmark["requests"]["successful"]] == [16] * 8
