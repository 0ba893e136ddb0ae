"""The OpenAPI description is held against the server's routes, their fields and their replies."""

import contextlib
import json
import re

import jsonschema
import pytest
from agent_protocols import RESPONSES, agent_server
from moesaic_server import ROOT

MESSAGES = [{"role": "user", "content": "Go"}]
TOOLS = [{"type": "function", "function": {"name": "get_weather"}}]
BODIES = {
    "/v1/chat/completions": {
        "messages": MESSAGES,
        "tools": TOOLS,
        "logprobs": True,
        "return_token_ids": True,
    },
    "/v1/completions": {"prompt": "a", "max_tokens": 2, "logprobs": 1, "prompt_logprobs": 1},
    "/v1/responses": {"input": MESSAGES, "tools": [{"type": "function", "name": "get_weather"}]},
    "/v1/responses/input_tokens": {"input": "a"},
    "/v1/messages": {
        "messages": MESSAGES,
        "max_tokens": 50,
        "tools": [{"name": "get_weather", "input_schema": {}}],
    },
    "/v1/messages/count_tokens": {"messages": MESSAGES},
    "/tokenize": {"prompt": "a"},
    "/detokenize": {"tokens": [1]},
}
METHODS = ("get", "post", "put", "delete")


@pytest.fixture(scope="module")
def described():
    with agent_server("--enable-tokenizer-info-endpoint", "--api-key", "key") as server:
        yield server, server.exchange("/openapi.json", None, {"x-api-key": "key"})[1]


def operations(description):
    return [
        (method, path) for path, item in description["paths"].items() for method in METHODS if method in item
    ]


def resolve(description, node):
    if "$ref" not in node:
        return node
    _, _, kind, name = node["$ref"].split("/")
    return description["components"][kind][name]


def validate(description, holder, value):
    schema = resolve(description, holder)["content"]["application/json"]["schema"]
    jsonschema.Draft202012Validator(schema | {"components": description["components"]}).validate(value)


def send(server, method, path, body=None, key="key"):
    with contextlib.closing(server.connect()) as connection:
        connection.request(method.upper(), path, body and json.dumps(body), {"x-api-key": key})
        response = connection.getresponse()
        is_json = response.headers.get_content_type() == "application/json"
        return response.status, json.loads(response.read()) if is_json else None


def test_it_lists_exactly_the_table_of_routes(described):
    source = (ROOT / "src" / "server" / "routes.cpp").read_text(encoding="utf-8")
    table = re.findall(r'\{"([A-Z]+)", "(/[^"]*)",\s+&Routes::', source)
    assert sorted((method.lower(), path) for method, path in table) == sorted(operations(described[1]))


def test_each_operation_answers_as_described_and_no_other_does(described):
    server, description = described
    assert description["info"]["version"] == send(server, "get", "/version")[1]["version"]
    for path, item in description["paths"].items():
        for method in METHODS:
            endless = {"input": "a", "background": True, "ignore_eos": True}
            name = send(server, "post", RESPONSES, endless)[1]["id"] if "responses/{" in path else "agent"
            url, operation = path.replace("{id}", name), item.get(method)
            if operation is None:
                assert send(server, method, url)[0] in (404, 405), (method, path)
                continue
            body = BODIES[path] if "requestBody" in operation else None
            if body:
                validate(description, operation["requestBody"], body)
            status, refusal = send(server, method, url, body, key="wrong")
            assert status == (200 if operation.get("security") == [] else 401), (method, path)
            if status == 401:
                validate(description, operation["responses"]["default"], refusal)
            status, reply = send(server, method, url, body)
            # The response may have ended before it could be cancelled.
            assert status == 200 or (status == 400 and path.endswith("/cancel")), (method, path, reply)
            if reply is not None:
                validate(description, operation["responses"]["200" if status == 200 else "default"], reply)


def fields_of(description, schema):
    schema = resolve(description, schema)
    inherited = [field for part in schema.get("allOf", []) for field in fields_of(description, part)]
    return [*inherited, *schema.get("properties", {})]


# These fields take a value of any shape.
UNCHECKED = {
    "/v1/chat/completions": {"documents"},
    "/v1/messages": {"cache_control"},
    "/v1/messages/count_tokens": {"cache_control"},
    "/tokenize": {"documents", "tool_choice"},
}


@pytest.mark.parametrize("path", BODIES)
def test_every_described_field_is_read(described, path):
    """No field takes a list of a list of a fraction, so a field that is read refuses that by name."""
    server, description = described
    schema = description["paths"][path]["post"]["requestBody"]["content"]["application/json"]["schema"]
    ignored = set()
    for field in fields_of(description, schema):
        body = {"messages": MESSAGES} if path == "/tokenize" and field != "prompt" else BODIES[path]
        status, reply = send(server, "post", path, body | {field: [[0.5]]})
        if status != 400 or field not in reply["error"]["message"]:
            ignored.add(field)
    assert ignored == UNCHECKED.get(path, set())
