"""The spellings of vLLM's launch lines, seen through what `inspect` says that they would do."""

import json
import os
import random
import re
from unittest import mock

import pytest
from moesaic_server import CHECKPOINTS, ROOT, run

MODEL = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
YARN = {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 4096}


def inspect(*arguments):
    result = run("inspect", "--json", *arguments)
    assert result.returncode == 0, result.stderr + result.stdout
    return json.loads(result.stdout), result.stderr.splitlines()


def engine(*flags):
    return inspect(MODEL, *flags)[0]["engine"]


def refusal(*flags):
    result = run("inspect", MODEL, *flags)
    assert result.returncode == 2, result.stderr
    (line,) = result.stderr.splitlines()
    return line


def config_file(folder, content):
    path = folder / "launch.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("seed", range(12))
def test_any_spelling_gives_the_same_settings(seed, tmp_path):
    draw = random.Random(seed)
    length, sequences, step = draw.randint(1, 4) * 1000, draw.randint(1, 64), draw.randint(1, 4) * 1024
    settings = [  # A case has the name, its shortest unambiguous prefix, and equal values.
        ("max-model-len", "max-m", [length, f"{length // 1000}k", f"{length / 1e6}m"]),
        ("max-num-seqs", "max-num-se", [sequences]),
        ("max-num-batched-tokens", "max-num-b", [step, f"{step // 1024}K"]),
    ]
    draw.shuffle(settings)
    words, lines = [], []
    for name, shortest, values in settings:
        spelt = "".join(draw.choice("-_") if c == "-" else c for c in name[: draw.randint(len(shortest), 30)])
        value = draw.choice(values)
        place = draw.choice(["file", "joined", "apart"])
        lines.append(f"{spelt}: {value if place == 'file' else 77}\n")
        if place != "file":
            words += [f"--{name}", 99] * draw.randint(0, 1)
            words += [f"--{spelt}={value}"] if place == "joined" else [f"--{spelt}", value]
    got = engine(*words, "--config", config_file(tmp_path, "".join(lines)), *["\\"] * draw.randint(0, 1))
    assert (got["max_model_len"], got["max_num_seqs"], got["max_num_batched_tokens"]) == (
        length,
        sequences,
        step,
    )


@pytest.mark.parametrize(
    "flags",
    [
        ["--hf-overrides", json.dumps({"rope_scaling": YARN})],
        ["--rope-scaling", json.dumps(YARN), "--rope-theta", "1e6"],
        [
            *("--hf_overrides.rope_scaling.rope_type", "yarn", "--hf-overrides.rope_scaling.factor=2"),
            *("--hf-over.rope_scaling", '{"original_max_position_embeddings": 4096}'),
        ],
        ["--hf-overrides.max_position_embeddings", "8K", "--hf-overrides", '{"max_position_embeddings": 5}'],
    ],
)
def test_json_is_given_whole_or_by_dotted_keys(flags):
    assert engine(*flags)["max_model_len"] == 8192


def test_a_plus_appends_to_a_list():
    key = "--hf-overrides.architectures+"
    assert '["One","Two","Three"]' in run("inspect", MODEL, key, "One,Two", key, "Three").stdout


@pytest.mark.parametrize(
    ("flags", "fused"),
    [
        (["--no-fuse-experts", "--fuse-experts"], True),
        (["--fuse-experts", "--no_fuse"], False),
        (["--additional-config", '{"ascend_fusion_config": {"fusion_ops_gmmswigluquant": true}}'], True),
        (["--additional-config.ascend_fusion_config.fusion_ops_gmmswigluquant", "false"], False),
        (["--additional-config", '{"fusion_ops_gmmswigluquant": false}'], False),
    ],
)
def test_fusion_switches(flags, fused):
    report, log = inspect(MODEL, *flags)
    assert report["engine"]["fused"] == fused
    assert not [line for line in log if "no effect" in line]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-O3", "--optimization-level (-O) has no effect"),
        ("-O=3", "--optimization-level (-O) has no effect"),
        ("-O 3", "--optimization-level (-O) has no effect"),
        ("-cc.mode 3", "--compilation-config (-cc) has no effect"),
        ("--async-scheduling", "--async-scheduling has no effect"),
        ("--override-attention-dtype half", "activations are float32"),
        ("--seed 1 --seed 2", "--seed is given 2 times"),
        ("--additional-config.ascend_fusion_config.other 1", "ascend_fusion_config.other has no effect"),
        ("--spec-method eagle3 --spec-model other/model --spec-tokens 3", "drafts as it does by default"),
        ("-ac.indexer_decode_cp true", "--attention-config key indexer_decode_cp has no effect"),
        ("-ac.indexer_kv_dtype int8", "the model has no indexer"),
        ("--additional-config.enable_sparse_sfa_c8 true", "the model has no sparse attention"),
        ("--kv-cache-dtype-skip-layers 1", "--kv-cache-dtype-skip-layers 1 has no effect"),
        ("--kv-cache-dtype int8 --kv-cache-dtype-skip-layers 0 48", "skip-layers 48 has no effect"),
        ('-sc {"method":"ngram","enforce_eager":true}', "enforce_eager has no effect"),
        ('-sc {"model":"ngram","num_speculative_tokens":99}', "drafting 16 tokens"),
    ],
)
def test_one_line_tells_what_becomes_of_a_flag(flags, words):
    (line,) = inspect(MODEL, *flags.split())[1]
    assert words in line


def test_a_refused_feature_may_be_turned_off():
    flags = "--no-enable-lora -pp 1 --runner generate --root-path= -qascend --reasoning-parser="
    assert inspect(*flags.split(), "--", MODEL)[1] == []


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--max-num 4", "--max-num is ambiguous: it begins --max-num-active-seqs, --max-num-batched-tokens"),
        ("--max-model-len --seed 1", "--max-model-len needs a value"),
        ("--enforce-eager=true", "--enforce-eager takes no value"),
        ("--no-headless", "--no-headless is not a known flag"),
        ("--seed.x 1", "--seed takes no JSON"),
        ("--hf-overrides.a..b 1", "empty part"),
        pytest.param("--hf-overrides" + ".a" * 5000 + " 1", "nested more than", id="deep key"),
        ("--hf-overrides [1]", "--hf-overrides: expected a JSON object"),
        ("-O7", "--optimization-level"),
        ("-cc {", "--compilation-config"),
        ("--dtype int8", "--dtype: 'int8' is not one of"),
        ("--block-size large", "--block-size"),
        ("--tokenizer-mode deepseek_v41", "--tokenizer-mode: 'deepseek_v41' is not supported"),
        ("--tokenizer-mode kimi_k3", "--tokenizer-mode: 'kimi_k3' is not one of"),
        ("-dpb ray", "--data-parallel-backend"),
        ("--gpu-memory-utilization 0", "--gpu-memory-utilization"),
        ("--allowed-origins {}", "--allowed-origins: expected a JSON list"),
        ("--additional-config.rl_config.enabled true", "`rl_config.enabled` is not supported"),
        ("--structured-outputs-config.disable_any_whitespace true", "whitespace` is not supported"),
        ("--additional-config.other 1 -pp 2", "--pipeline-parallel-size"),
        ("-ac.indexer_kv_dtype mxfp4", "--attention-config (-ac): `indexer_kv_dtype` is not supported"),
        ("--kv-cache-dtype-skip-layers 0 first", "'first' is neither"),
        ("--spec-method extract_hidden_states", "the method 'extract_hidden_states'"),
        ("--spec-method guess", "--speculative-config: the method 'guess'"),
        ("--spec-method mtp --spec-tokens 0", "num_speculative_tokens"),
        ("-sc.method ngram -sc.prompt_lookup_max 2000", "256"),
        ("-sc.method ngram -sc.prompt_lookup_min 4 -sc.prompt_lookup_max 3", "prompt_lookup_max"),
        ("-sc.method ngram --spec-method mtp", "also gives method"),
        ("-tp 0", "--tensor-parallel-size"),
        ("-dp 2 -dpn 2", "the last rank is 1"),
        ("-dp 4 -dpl 2 -dpr 3", "go past"),
        ("-dp 2 -dpn 1 -dpr 1", "exclude each other"),
        ("-dp 2 -dpl 0 --headless", "would run nothing"),
        ("-dp 4 -dpl 2 -dph --headless", "exclude each other"),
        ("-dp 2 -dpl 0 -dpr 1", "is for the head"),
        ("-dp 2 -dpl 1 -dpp 0", "must know the port"),
        ("--data-parallel-secret-file no-such-file", "--data-parallel-secret-file: no-such-file"),
        ("--data-parallel-silence-timeout 0", "--data-parallel-silence-timeout"),
        ("-dp 2 -dpe", "needs --data-parallel-rank"),
        ("--config a.yaml --config b.yaml", "--config"),
        ("--config launch.json", "must end in .yaml"),
    ],
)
def test_a_fault_is_named(flags, words):
    assert words in refusal(*flags.split())


def test_a_script_saved_with_crlf_is_told_so():
    assert "carriage return" in refusal("\r")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-tp 16", "--tensor-parallel-size 16 does not divide the checkpoint's 8 query heads"),
        ("--enable-auto-tool-choice", "needs --tool-call-parser"),
        ("--structured-outputs-config.reasoning_parser guess", "--reasoning-parser"),
        ("--ssl-certfile missing.pem", "--ssl-certfile"),
        ("--tokenizer /no/such/folder", "--tokenizer"),
    ],
)
def test_inspect_finds_what_serve_would_refuse_later(flags, words):
    (fault,) = json.loads(run("inspect", MODEL, "--json", *flags.split()).stdout)["faults"]
    assert words in fault


LAUNCH_FILE = f"""\
# A comment
model: "{MODEL}"
served-model-name: [a, b]
max_num_seqs: 12
fuse-experts: false
no-enable-lora: true
headless: false
allowed-origins:
  - https://example.org
revision:
hf-overrides:
  rope_scaling: {{rope_type: yarn, factor: 2.0, original_max_position_embeddings: 4_096}}
additional-config: '{{"weight_nz_mode": 0}}'
"""


@pytest.mark.parametrize(
    "content",
    [
        LAUNCH_FILE,
        "\ufeff" + LAUNCH_FILE.replace("\n", "\r\n"),
        "# A comment\r" + LAUNCH_FILE.replace("\n", "\r"),
        LAUNCH_FILE.encode("utf-16"),
        LAUNCH_FILE.encode("utf-16-le"),
        "# 启动参数\n".encode("gbk") + LAUNCH_FILE.encode(),
        f"---\n{LAUNCH_FILE}---\n",
    ],
    ids=["clean", "BOM and CRLF", "CR alone", "UTF-16", "unmarked UTF-16", "GBK comment", "document marks"],
)
def test_a_config_file_is_the_same_as_its_flags(tmp_path, content):
    flags = ["--max-num-seqs=12", "--no-fuse-experts", "--rope-scaling", json.dumps(YARN)]
    expected = inspect(MODEL, *flags, "--additional-config.weight_nz_mode=0")
    assert inspect("--config", config_file(tmp_path, content)) == expected


def test_the_command_line_overrides_a_config_file(tmp_path):
    path = config_file(tmp_path, "model: nowhere\nfuse-experts: no\n")
    assert engine("--fuse-experts", "--config", path)["fused"]


ALIAS_BOMB = "hf-overrides:\n  a0: &a0 [x, x]\n" + "".join(
    f"  a{level + 1}: &a{level + 1} [*a{level}, *a{level}]\n" for level in range(40)
)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("seed: 1\nmax-modle-len: 5", "launch.yaml:2: --max-modle-len is not a known flag"),
        ("seed: 1\nmax-num-seqs: many", "launch.yaml:2: --max-num-seqs: 'many'"),
        ("enable-lora: true", "--enable-lora: not supported"),
        ("enforce-eager: 2", "expected true or false"),
        ("seed: [1, 2]", "expected a single value"),
        ("seed: [1", "invalid YAML"),
        ("- seed", "expected lines such as"),
        ("seed: 1\n---\nseed: 2", "more than one"),
        ("config: other.yaml", "only one file"),
        (b"response-role: caf\xe9", "not UTF-8"),
        ("hf-overrides: &loop {a: *loop}", "nested more than"),
        ("hf-overrides: " + "[" * 100_000, "invalid YAML"),
        (ALIAS_BOMB, "with aliases written out"),
        ("#" * 2_000_000, "the file is over"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_bad_config_file_is_explained(tmp_path, content, words):
    assert words in refusal("--config", config_file(tmp_path, content))


def reference_section(title):
    """Returns each flag under that heading, as its long name and the name of its value."""
    section = run("--flag-reference").stdout.split(f"\n### {title}")[1].split("\n### ")[0]
    flags = re.findall(r"`(?:-\w+, )?--(?:\[no-\])?([\w-]+) ?([^`]*?)(?:\.\.\.)?`", section)
    assert len(flags) > 30
    return flags


@pytest.mark.parametrize("content", [",t", "{max-model-len: 64},\n"])
def test_a_stray_comma_in_a_config_file_is_refused(tmp_path, content):
    (tmp_path / "c.yaml").write_text(content)
    assert (
        "c.yaml:1: invalid YAML: a stray comma"
        in run("inspect", MODEL, "--config", tmp_path / "c.yaml").stderr
    )


def test_every_flag_without_effect_is_reported_once():
    flags = reference_section("Reported as having no effect;")
    values = {"": [], "JSON": ["{}"]}
    words = []
    for name, value in flags:
        words += [f"--{name}", *values.get(value, ["1" if value.isupper() else value.split("\\|")[0]])]
    reported = [re.search(r"--(\S+) has no effect: ", line)[1] for line in inspect(MODEL, *words)[1]]
    assert reported == [name for name, _ in flags]


def test_every_refused_flag_is_named_with_a_reason():
    flags = reference_section("Refused")
    line = refusal(*(f"--{name}=7" if value else f"--{name}" for name, value in flags))
    assert re.findall(r"--([\w-]+): (?:'7' is )?not supported", line) == [name for name, _ in flags]


def test_the_reference_page_is_what_the_flag_table_prints():
    manual = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
    renew = "sed -i '/^## Flags$/,$d' docs/cli.md && build/moesaic --flag-reference >> docs/cli.md"
    assert manual[manual.index("## Flags\n") :] == run("--flag-reference").stdout, f"renew it with: {renew}"


def test_cuda_without_a_gpu_stops_with_one_line():
    flags = ["--device", "cuda", "--host", "127.0.0.1", "--port", 0]
    with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=""):
        result = run("serve", CHECKPOINTS / "qwen3-moe-bf16", *flags)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert re.search("--device cuda: (no usable GPU|this build has no CUDA back end)", line)
