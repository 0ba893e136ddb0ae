"""Replies that are held to random JSON schemas, judged by the `jsonschema` package."""

import json
import random

import pytest
from jsonschema import Draft202012Validator
from moesaic_server import CHECKPOINTS, Server

NAMES = ["a", "b", "ab", "é", 'q"']
CONSTANTS = [None, True, False, 0, 1, 2.5, -3, "", "a", "ab", "北\n", [], [1], {"a": 1}]
PATTERNS = ["^[a-c]+$", r"\d", "^a", "b$", r"^\w{2,4}$", "^(ab|c)*$", r'["\\]', "^(?!a).", r"^\d{2}-\d$"]
FORMATS = [
    "date",
    "date-time",
    "time",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "uri",
    "uuid",
    "tint",
]
# Other steps are not exact as doubles, and `jsonschema` divides those.
STEPS = [2, 3, 7, 0.5, 0.25]


def some(rng, **makers):
    return {key: make() for key, make in makers.items() if rng.random() < 0.35}


def random_schema(rng, depth, is_negated=False):
    def part():
        return random_schema(rng, depth - 1, is_negated)

    def parts(is_negated=is_negated):
        return [random_schema(rng, depth - 1, is_negated) for _ in range(rng.randint(2, 3))]

    def count(low, high):
        return lambda: rng.randint(low, high)

    def names():
        return rng.sample(NAMES, rng.randint(1, 3))

    kinds = ["string", "integer", "number", "enum", "literal"]
    kind = rng.choice(kinds + (["array", "object", "object", "logic", "logic"] * 2 if depth > 0 else []))
    if kind == "literal":
        return {"type": rng.choice(["null", "boolean", ["null", "integer"]])}
    if kind == "enum":
        return {"enum": rng.sample(CONSTANTS, rng.randint(1, 4))}
    if kind == "string":
        schema = some(rng, minLength=count(0, 3), maxLength=count(2, 24))
        # Python's patterns and the package's formats are looser than JSON Schema's, so they
        # cannot judge a string that is meant to fail one.
        if not is_negated:
            schema |= some(rng, pattern=lambda: rng.choice(PATTERNS), format=lambda: rng.choice(FORMATS))
    elif kind in ("integer", "number"):
        scale = rng.choice([1, 1, 1000] + ([1e-8, 0.1] if kind == "number" else []))
        schema = {
            rng.choice(keywords): rng.randint(*span) * scale
            for keywords, span in [
                (["minimum", "exclusiveMinimum"], (-9, 3)),
                (["maximum", "exclusiveMaximum"], (2, 40)),
            ]
        }
        schema |= some(rng, multipleOf=lambda: rng.choice(STEPS))
    elif kind == "array":
        schema = {"items": part()} | some(
            rng, minItems=count(0, 2), maxItems=count(1, 4), prefixItems=parts, contains=part
        )
        if rng.random() < 0.25 and not is_negated:
            schema = {"items": part(), "uniqueItems": True}
    elif kind == "object":
        schema = {"properties": {name: part() for name in names()}} | some(
            rng,
            required=names,
            additionalProperties=lambda: rng.choice([False, part()]),
            patternProperties=lambda: {rng.choice(["^a", "b"]): part()},
            propertyNames=lambda: {"maxLength": 2},
            minProperties=count(0, 2),
            maxProperties=count(2, 4),
            dependentRequired=lambda: {rng.choice(NAMES): names()},
        )
    else:
        return rng.choice(
            [
                lambda: {"anyOf": parts()},
                lambda: {"oneOf": parts(is_negated=True)},
                lambda: {"allOf": [part(), {"not": random_schema(rng, depth - 1, True)}]},
                lambda: {"if": random_schema(rng, depth - 1, True), "then": part(), "else": part()},
            ]
        )()
    return {"type": kind} | schema


@pytest.fixture(scope="module")
def model():
    with Server(CHECKPOINTS / "qwen3-moe-bf16", "--threads", 1) as started:
        if "has no XGrammar" in started.log():
            pytest.skip("this build has no XGrammar")
        yield started


def test_every_finished_reply_satisfies_its_schema(model):
    # At this temperature a string would hardly ever end without the bias.
    closers = [
        model.call("/tokenize", {"prompt": text, "add_special_tokens": False})["tokens"] for text in '"]}'
    ]
    rng = random.Random(15)
    served = finished = 0
    for seed in range(300):
        schema = random_schema(rng, depth=3)
        status, reply = model.exchange(
            "/v1/completions",
            {
                "prompt": "Once",
                "n": 6,
                "seed": seed,
                "temperature": 20,
                "max_tokens": 60,
                "logit_bias": {token: bias for (token,), bias in zip(closers, [100, 30, 30], strict=True)},
                "structured_outputs": {"json": schema},
            },
        )
        if status != 200:
            assert "no value can satisfy" in reply["error"]["message"], (schema, reply)
            continue
        served += 1
        judge = Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)
        for choice in reply["choices"]:
            if choice["finish_reason"] == "stop":
                assert judge.is_valid(json.loads(choice["text"])), (schema, choice["text"])
                finished += 1
    assert served > 200
    assert finished > 4 * served


def test_a_property_that_is_not_mentioned_comes_only_if_the_model_insists(model):
    schema = {"type": "object", "properties": {"a": {"type": "boolean"}}, "required": ["a"]}

    def reply(schema, **fields):
        messages = [{"role": "user", "content": "Tell me about Lily."}]
        outputs = {"json": schema}
        answer = model.chat(
            messages=messages, temperature=0, max_tokens=20, structured_outputs=outputs, **fields
        )
        return answer["choices"][0]["message"]["content"]

    assert json.loads(reply(schema)).keys() == {"a"}
    assert "," in reply(schema | {"additionalProperties": True})
    (comma,) = model.call("/tokenize", {"prompt": ",", "add_special_tokens": False})["tokens"]
    assert "," in reply(schema, logit_bias={comma: 40})
