"""Valid inputs for each fuzzer to start from. Each fuzzer's source says what its sections are."""

import base64
import json
import struct

from moesaic_server import CHECKPOINTS, ROOT

SCHEMA = {
    "type": "object",
    "properties": {
        "a": {"type": "array", "items": {"$ref": "#/$defs/n"}, "maxItems": 3},
        "b": {"anyOf": [{"enum": ["x", 1]}, {"type": "string", "pattern": "^a+$", "minLength": 1}]},
        "c": {"allOf": [{"type": ["integer", "null"]}, {"minimum": 2}]},
    },
    "required": ["a"],
    "$defs": {"n": {"type": "number"}},
}
CALL = '{"name": "f", "arguments": {"a": [1], "b": "x\\u00e9"}}'


def as_bytes(part):
    if isinstance(part, dict | list):
        part = json.dumps(part, separators=(",", ":"), ensure_ascii=False)
    return part.encode() if isinstance(part, str) else part


def sections(*parts):
    return b"\n--8<--\n".join(map(as_bytes, parts))


def read(checkpoint, name):
    path = CHECKPOINTS / checkpoint / name
    if not path.exists():
        return b""
    return json.loads(path.read_bytes()) if path.suffix == ".json" else path.read_bytes()


def safetensors():
    header = as_bytes(
        {
            "__metadata__": {"format": "pt"},
            "a": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]},
            "b": {"dtype": "F32", "shape": [], "data_offsets": [12, 16]},
            "c": {"dtype": "I8", "shape": [4, 0], "data_offsets": [16, 16]},
        }
    )
    yield struct.pack("<Q", len(header)) + header + bytes(16)
    yield {"metadata": {"total_size": 1}, "weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}


def config():
    for name in ("qwen3-moe-bf16", "qwen3-moe-w4a8", "pangu-w8a8"):
        files = ("config.json", "generation_config.json", "quant_model_description.json")
        yield sections(name, *(read(name, file) for file in files))
    for name in ("glm_moe_dsa", "deepseek_v4", "glm5_next", "qwen4_exp", "minimax_m3"):
        yield sections(name, read(name, "config.json"), "{}")
    v4 = {"expert_dtype": "fp4", "dspark_block_size": 5, "quantization_config": {"quant_method": "fp8"}}
    yield sections("deepseek_v4", read("deepseek_v4", "config.json") | v4, "{}")
    weights = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 32, "symmetric": True}
    inputs = {"num_bits": 8, "type": "int", "strategy": "token", "dynamic": True}
    group = {"targets": ["Linear", "re:.*experts.*"], "weights": weights, "input_activations": inputs}
    compressed = {"format": "pack-quantized", "config_groups": {"group_0": group}, "ignore": ["re:.*proj"]}
    fp8 = {"weight_block_size": [128, 128], "activation_scheme": "dynamic", "ignored_layers": ["lm_head"]}
    for changes in (
        {"quantization_config": {"quant_method": "compressed-tensors", **compressed}},
        {"quantization_config": {"quant_method": "fp8", **fp8}},
        {"rope_scaling": {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 64}},
    ):
        yield sections("qwen3-moe-bf16", read("qwen3-moe-bf16", "config.json") | changes, "{}")


def tokenizer():
    text = "<s>[unused9]<|im_start|> Once  upon 123 a time,\r\n你好 e\u0301"
    for name, file in (("qwen3-moe-bf16", "tokenizer.json"), ("pangu-w8a8", "tokenizer.model")):
        yield sections(text, read(name, "tokenizer_config.json"), read(name, file))
    replace = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    vocabulary = {piece: id for id, piece in enumerate(["<unk>", "<s>", "▁", "a", "▁a", "<0x4F>"])}
    small = {
        "added_tokens": [{"id": 1, "content": "<s>", "special": True, "lstrip": True, "normalized": False}],
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, replace]},
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": True},
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}, strip]},
        "model": {
            "type": "BPE",
            "unk_token": "<unk>",
            "byte_fallback": True,
            "vocab": vocabulary,
            "merges": ["▁ a"],
        },
    }
    yield sections(text, {"bos_token": "<s>"}, small)
    tokens = [bytes([byte]) for byte in range(256)] + [b"On", b"Once", "你".encode()]
    ranks = b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in enumerate(tokens))
    yield sections(text, {"added_tokens_decoder": {"259": {"content": "<s>"}}, "eos_token": "<s>"}, ranks)


def jinja():
    for name in ("qwen3-moe-bf16", "pangu-w8a8"):
        yield read(name, "tokenizer_config.json")["chat_template"]
    yield from map(type(ROOT).read_bytes, sorted(ROOT.parent.glob("shared/data/chat-templates/*.jinja")))
    yield "{% macro m(a, b=2) %}{{ a[::-1] ~ b ** 3 // 2 % 5 }}{% endmacro %}{{ m('é') }}"
    yield "{% macro m() %}{{ caller() }}{% endmacro %}{% call m() %}x{% endcall %}{{ namespace(x=0).x }}"
    yield "{{ '%5.2f|%-3s' % (1.5, 'a') }}{{ '{0:>8,.1f}{k!r}'.format(1e4, k=[1]) }}{{ strftime_now('%Y') }}"
    yield "{% for i in range(9)|batch(2) recursive %}{{ loop.cycle(1, i) }}{% endfor %}"
    yield "{{ messages|map(attribute='role')|unique|sort|join(',')|center(9)|indent(2)|truncate(7) }}"
    yield "{{ tools|tojson(indent=1) }}{{ 2.5|round(1)|int }}{{ 'a b'.rsplit(' ', 1)|slice(2)|list * 2 }}"


def request():
    yield {"prompt": ["a", "b"], "n": 2, "seed": 1, "top_p": 0.5, "stop": ["x"], "logit_bias": {"5": -1}}
    yield {"prompt": [[1, 2]], "echo": True, "logprobs": 2, "max_tokens": 0, "truncate_prompt_tokens": -1}
    yield {
        "prompt": "a",
        "bad_words": ["b"],
        "allowed_token_ids": [4],
        "min_tokens": 1,
        "stop_token_ids": [3],
    }
    for constraint in (
        {"json": SCHEMA},
        {"regex": "a{1,3}\\d"},
        {"choice": ["a"]},
        {"grammar": 'root ::= "a"'},
    ):
        yield {"prompt": "a", "structured_outputs": constraint}
    function = {"name": "f", "parameters": SCHEMA}
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": []}'}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "hi"}]},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "2"},
    ]
    named = {"type": "function", "function": {"name": "f"}}
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [named]}}
    for choice in ("auto", "required", named, allowed):
        yield {
            "messages": messages,
            "tools": [{"type": "function", "function": function}],
            "tool_choice": choice,
        }
    yield {
        "messages": messages[:1],
        "stream": True,
        "stream_options": {"include_usage": True},
        "chat_template_kwargs": {"enable_thinking": False},
        "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": SCHEMA}},
    }


def agent_protocols():
    written = f"<think>a</think>b<tool_call>\n{CALL}\n</tool_call>"
    function = {"type": "function", "name": "f", "description": "d", "parameters": SCHEMA, "strict": False}
    custom = {
        "type": "custom",
        "name": "f",
        "format": {"type": "grammar", "syntax": "regex", "definition": "a"},
    }
    items = [
        {"role": "developer", "content": ["a", {"type": "input_text", "text": "b"}]},
        {"type": "reasoning", "summary": [{"text": "s"}], "content": [{"text": "r"}]},
        {"type": "function_call", "call_id": "1", "name": "f", "namespace": "n", "arguments": "{}"},
        {"type": "custom_tool_call", "call_id": "2", "name": "f", "input": "i"},
        {"type": "function_call_output", "call_id": "1", "output": "o"},
        {"type": "additional_tools", "tools": [{"type": "namespace", "name": "n", "tools": [function]}]},
        {
            "role": "assistant",
            "id": "m",
            "status": "incomplete",
            "content": [{"type": "refusal", "refusal": "no"}],
        },
    ]
    for fields in (
        {"input": items, "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [function]}},
        {"input": "a", "instructions": "i", "tools": [custom], "metadata": {"k": "v"}, "truncation": "auto"},
        {
            "input": "a",
            "tools": [function],
            "tool_choice": function,
            "top_logprobs": 1,
            "max_output_tokens": 9,
        },
        {
            "input": "a",
            "text": {"format": {"type": "json_schema", "schema": SCHEMA}},
            "reasoning": {"effort": "none"},
        },
        {"input": [{"type": "item_reference", "id": "msg_1_0"}]},
    ):
        yield from (sections(fields | {"stream": stream}, written) for stream in (False, True))

    tool = {"name": "f", "input_schema": SCHEMA, "input_examples": [{}], "eager_input_streaming": True}
    document = {"type": "document", "title": "t", "source": {"type": "text", "data": "d"}}
    call = {"type": "tool_use", "id": "1", "name": "f", "input": {"a": ["x, \\"]}}
    changes = [
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool | {"name": "g"}}},
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "g"}},
    ]
    messages = [
        {"role": "system", "content": changes},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "t"}, call]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "1", "is_error": True, "content": [document]}],
        },
    ]
    for fields in (
        {"system": "x-anthropic-billing-header\ns", "thinking": {"type": "enabled", "budget_tokens": 2}},
        {
            "tool_choice": {"type": "tool", "name": "f", "disable_parallel_tool_use": True},
            "stop_sequences": ["x"],
        },
        {"output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}}},
    ):
        body = {"messages": messages, "tools": [tool], "max_tokens": 9} | fields
        yield from (sections(body | {"stream": stream}, written) for stream in (False, True))


def batch():
    line = json.dumps({"custom_id": "é", "method": "POST", "url": "/v1/messages", "body": {"stream": False}})
    yield f"{line}\r\n\n\ufeff{line}"
    yield line.encode("utf-16")
    yield f"[{line}]"


def reply():
    def deepseek(call):
        return f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>{call}<｜tool▁call▁end｜><｜tool▁calls▁end｜>"

    xml = "<function=f>\n<parameter=a>\n[1]\n</parameter>\n<parameter=b>x</parameter></function>"
    invoke = '<invoke name="f">\n<parameter name="a">[1]</parameter>\n</invoke>'
    dsml = '<｜DSML｜invoke name="f">\n<｜DSML｜parameter name="{}" string="false">{}</｜DSML｜parameter>\n'
    dsml += "</｜DSML｜invoke>\n"
    elements = '<tool_call>\n<invoke name="f"><a><item>1</item></a><b><c>x</c></b></invoke>\n</tool_call>'
    analysis = "<|channel|>analysis<|message|>a<|end|><|start|>assistant"
    for reasoning, tools, text in [
        ("qwen3", "hermes", f"<think>a</think>\nb<tool_call>\n{CALL}\n</tool_call>"),
        ("pangu", "pangu", f"[unused16]a[unused17][unused11][{CALL}, {CALL}][unused12]"),
        ("deepseek_r1", "deepseek_v3", "a</think>" + deepseek("function<｜tool▁sep｜>f\n```json\n{}\n```")),
        ("", "deepseek_v31", deepseek('f<｜tool▁sep｜>{"a": []}')),
        ("", "qwen3_coder", f"<tool_call>\n{xml}\n</tool_call>"),
        (
            "glm45",
            "glm47",
            "a</think><tool_call>f\n<arg_key>a</arg_key><arg_value>[1]</arg_value></tool_call>",
        ),
        ("minimax_m2", "minimax_m2", f"a</think><minimax:tool_call>\n{invoke}\n</minimax:tool_call>"),
        ("minimax_m3", "minimax_m3", "<mm:think>a</mm:think>" + elements.replace("<", "]<]minimax[>[<")),
        ("deepseek_v4", "deepseek_v4", "a</think><｜DSML｜tool_calls>\n" + dsml.format("a", "[1]")),
        ("", "deepseek_v32", "<｜DSML｜function_calls>\n" + dsml.format("input", '{"a": []}')),
        ("qwen4", "qwen4", f"a</think><tool_call>\n{xml}\n{xml}\n</tool_call>{xml}"),
        ("", "mistral", f"[TOOL_CALLS] [{CALL}]"),
        (
            "",
            "openai",
            analysis + '<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"a": []}',
        ),
        ("openai_gptoss", "", analysis + "<|channel|>final<|message|>b<|end|>"),
        ("", "", f"[{CALL}]"),
    ]:
        yield sections(reasoning, tools, SCHEMA, text)


def schema():
    line = {"properties": {"sku": {"pattern": r"^(?!0)\w{2,4}$", "maxLength": 3}}, "required": ["sku"]}
    for shape, value in [
        ({"$defs": {"L": line}, "items": {"$ref": "#/$defs/L"}, "uniqueItems": True}, [{"sku": "a1"}]),
        ({"oneOf": [{"multipleOf": 0.25, "exclusiveMinimum": 1e-8}, {"type": "integer"}]}, "2.5"),
        ({"if": line, "then": {"not": {"additionalProperties": False}}, "minProperties": 1}, {"é": None}),
        (
            {"patternProperties": {"^a": {"format": "date"}}, "propertyNames": {"enum": ["a"]}},
            {"a": "2024-02-29"},
        ),
        ({"prefixItems": [{"const": [1]}], "contains": {"$ref": "#"}, "maxItems": 3}, [[1], True]),
    ]:
        yield sections(shape, value)
    yield sections(line, "<parameter=sku>\nab\n</parameter>\n")
    yield sections(line, '<parameter name="sku">ab</parameter>\n')
    yield sections(line, "<arg_key>sku</arg_key><arg_value>ab</arg_value>")


def handshake():
    def encoded(field):
        if isinstance(field, bool):
            return bytes([field])
        if isinstance(field, int):
            return struct.pack("<i", field)
        return struct.pack("<I", len(field)) + as_bytes(field)

    def frame(*fields):
        return b"\xa0" + encoded(b"".join(map(encoded, fields)))

    # A packet starts with its index in control::Packet, and a list with its length.
    member = (1, 2, 1, False, "192.0.2.1")
    yield frame("moesaic cluster 3", bytes(32), "/secret") + frame(*member, 4, True, 1, "a", "b")
    yield frame(0) + frame(3, 1, 2, *member, *member) + frame(4, 7, 0) + frame(5, "k", "v")
    yield frame(2, 2, "tensor a", "01", "tensor b", "02") + frame(2, 2, "tensor b", "03", "tensor c", "04")
    for kind in range(8):
        yield frame(6, 0, 1, struct.pack("<i", kind) + bytes(12))
        yield struct.pack("<i", kind) + bytes(200)


def flags():
    words = ["-tp", "2", "--max_model_len=4K", "--speculative-config.method", "mtp", "--api-key", "a", "b"]
    yield sections("\n".join(words), "port: 8000\nserved-model-name: [a, b]\nenable-prefix-caching: false\n")
    yield sections(
        '--additional-config\n{"weight_nz_mode": 0}\n--no-enforce-eager\n--allowed-origins\n["*"]',
        "speculative_config:\n  method: &m ngram\n  prompt_lookup_max: 3\nhf-overrides: {a: *m}\n",
    )


MAKERS = (
    safetensors,
    config,
    tokenizer,
    jinja,
    request,
    agent_protocols,
    batch,
    reply,
    schema,
    handshake,
    flags,
)
SEEDS = {make.__name__: lambda make=make: map(as_bytes, make()) for make in MAKERS}
