"""Each loop asks QUESTION in its SDK's usual way, runs the tool that is called, and returns the answer."""

import asyncio
import json

import agents
import anthropic
import openai
import pydantic_ai
from agent_protocols import CITY

QUESTION = "What is the weather in Paris today?"

# By default openai-agents would send its traces to OpenAI.
agents.set_tracing_disabled(True)
# It also keeps one pool of connections, which belong to one event loop.
run_async = asyncio.Runner().run


def point_sdks_at(server, monkeypatch):
    for vendor, path in ("OPENAI", "/v1"), ("ANTHROPIC", ""):
        monkeypatch.setenv(f"{vendor}_BASE_URL", server.url + path)
        monkeypatch.setenv(f"{vendor}_API_KEY", "key")


def openai_responses(model, tool, streamed):
    client = openai.OpenAI()
    tools = [{"type": "function", "name": tool.__name__, "description": tool.__doc__, "parameters": CITY}]

    def respond(**arguments):
        if not streamed:
            return client.responses.create(model=model, tools=tools, **arguments)
        with client.responses.stream(model=model, tools=tools, **arguments) as stream:
            return stream.get_final_response()

    first = respond(input=QUESTION)
    results = [
        {
            "type": "function_call_output",
            "call_id": item.call_id,
            "output": tool(**json.loads(item.arguments)),
        }
        for item in first.output
        if item.type == "function_call"
    ]
    return respond(input=results, previous_response_id=first.id).output_text


def openai_agents(model, tool, streamed):
    agent = agents.Agent("forecaster", model=model, tools=[agents.function_tool(tool)])

    async def run():
        if not streamed:
            return await agents.Runner.run(agent, QUESTION)
        result = agents.Runner.run_streamed(agent, QUESTION)
        assert [event async for event in result.stream_events()]
        return result

    return run_async(run()).final_output


def run_pydantic_ai(model, tool, streamed):
    agent = pydantic_ai.Agent(model, tools=[tool])

    async def run():
        if not streamed:
            return (await agent.run(QUESTION)).output
        async with agent.run_stream(QUESTION) as result:
            return await result.get_output()

    return run_async(run())


def pydantic_ai_on_responses(model, tool, streamed):
    return run_pydantic_ai(f"openai:{model}", tool, streamed)


def pydantic_ai_on_messages(model, tool, streamed):
    return run_pydantic_ai(f"anthropic:{model}", tool, streamed)


def anthropic_messages(model, tool, streamed):
    runner = anthropic.Anthropic().beta.messages.tool_runner(
        model=model,
        max_tokens=1024,
        tools=[anthropic.beta_tool(tool)],
        messages=[{"role": "user", "content": QUESTION}],
        stream=streamed,
    )
    return runner.until_done().content[-1].text


LOOPS = [
    openai_responses,
    openai_agents,
    pydantic_ai_on_responses,
    pydantic_ai_on_messages,
    anthropic_messages,
]
