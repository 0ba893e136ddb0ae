"""Every flag of vLLM 0.36 has a verdict, and nothing that would change a reply passes in silence."""

import re
import subprocess
from functools import cache

import pytest
from moesaic_server import BINARY, CHECKPOINTS, PATIENCE, ROOT, environment, run

MODEL = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
LINES = (ROOT / "tests" / "data" / "vllm-0.36-flags.txt").read_text(encoding="utf-8").splitlines()
VLLM_FLAGS = [(kind, names) for kind, *names in (line.split() for line in LINES if not line.startswith("#"))]


def negation(name):
    return "--no-" + name.removeprefix("--")


def vllm_spellings():
    """Yields each long name, with what it takes and the flag or negation that it means."""
    for kind, names in VLLM_FLAGS:
        for name in (name for name in names if name.startswith("--")):
            yield name, kind, names[0]
            if kind == "toggle":
                yield negation(name), kind, negation(names[0])


@cache
def kinds_in_the_reference():
    """Returns what each flag of `serve` takes. The reference prints each under one of the three verdicts."""
    kinds = {}
    for section in run("--flag-reference").stdout.split("\n### ")[1:]:
        if "`serve`" not in section.splitlines()[2]:
            continue
        cells = "".join(re.findall(r"^\| (`.*?`) \| ", section, re.MULTILINE))
        for names, value in re.findall(r"`((?:[^`\s]+, )*--[^`\s]+) ?([^`]*)`", cells):
            kind = "list" if value.endswith("...") else "value" if value else "switch"
            for name in names.split(", "):
                kinds[name.replace("[no-]", "")] = "toggle" if "[no-]" in names else kind
    return kinds


def inspect(*flags, **variables):
    command = [BINARY, "inspect", MODEL, *flags]
    env = environment(HF_HUB_OFFLINE="1", **variables)
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE, check=False)


def test_each_flag_has_a_verdict_and_takes_what_it_takes_in_vllm():
    assert len(VLLM_FLAGS) == 348
    ours = kinds_in_the_reference()
    fits = {"switch": ("switch", "toggle"), "optional": ("value",)}
    wrong = {
        name: ours.get(name)
        for kind, names in VLLM_FLAGS
        for name in names
        if ours.get(name) not in fits.get(kind, (kind,))
    }
    assert wrong == {}


def test_every_abbreviation_that_vllm_takes_is_taken():
    meanings = {}
    for name, kind, meaning in [*vllm_spellings(), ("--help", "switch", "--help")]:
        for length in range(3, len(name)):
            meanings.setdefault(name[:length], set()).add((kind, meaning))
    full_names = {name for name, _, _ in vllm_spellings()}
    words = []
    for beginning, found in meanings.items():
        if len(found) == 1 and beginning not in full_names and ("switch", "--help") not in found:
            ((kind, _),) = found
            assert beginning not in kinds_in_the_reference(), "it is the whole name of another flag"
            words.append(beginning if kind in ("toggle", "switch") else f"{beginning}=7")
    assert len(words) > 3000
    # Values are judged, and refusals made, only once every name has been resolved.
    line = inspect(*words).stderr
    assert re.search(r"--grpc-port \S+ not supported", line), line[:300]


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("--ro=api", "--root-path (--ro): the path must start"),
        ("--ov=[]", "--override-generation-config (--ov): expected a JSON object"),
        ("--rope-=1", "--rope- is ambiguous"),
        ("--rope-t=0", "--rope-theta (--rope-t): '0'"),
    ],
)
def test_a_shared_beginning_means_vllms_flag(typed, words):
    assert words in inspect(typed).stderr


@pytest.mark.parametrize(
    "flags",
    [
        "--masked-token-ids 5 6",
        "--watermark-config {}",
        "--return-sampling-mask",
        "--enable-trace-replay",
        "--per-request-spec-decode-metrics summary",
        "--aux-output-config.enable_return_routed_experts true",
        "--enable-scale-out",
        "--grpc-port 0",
        "--attention-config.use_non_causal true",
        "--model-impl terratorch",
        "--load-format dummy",
        "--fingerprint-mode custom",
        '--speculative-config {"method":"ngram","rejection_sample_method":"synthetic"}',
    ],
)
def test_what_would_change_replies_or_fail_a_peer_is_refused(flags):
    result = inspect(*flags.split())
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert re.match(r"[\w-]+", flags)[0] in line
    assert "not supported" in line


def test_values_that_ask_for_nothing_pass():
    flags = (
        "--masked-token-ids None --watermark-config None --reasoning-effort-map {} --tool-strict-level auto "
        "--no-return-sampling-mask --per-request-spec-decode-metrics none --aux-output-config {} "
        "--attention-config None --kv-cache-dtype-skip-layers None "
        "--sse-keep-alive-interval 0 --grpc-port None --chat-template None --hf-token --no-enable-scale-out"
    )
    result = inspect(*flags.split())
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    "flags",
    [
        "--load-format fastsafetensors",
        '--compilation-config {"max_cudagraph_capture_size":1k,"cache_dir":"a\\"1k"}',
        "--distributed-executor-backend None",
    ],
)
def test_tuning_is_reported(flags):
    result = inspect(*flags.split())
    assert result.returncode == 0, result.stderr
    assert re.match(r"[\w-]+", flags)[0] + " has no effect" in result.stderr


@pytest.mark.parametrize(
    ("name", "refused", "taken"),
    [
        ("VLLM_MODEL_REDIRECT_PATH", "redirects.json", ""),
        ("VLLM_SKIP_MODEL_NAME_VALIDATION", "true", "False"),
        ("VLLM_FP8_MOE_REQUANT", "mxfp4", "none"),
        ("VLLM_MAX_N_SEQUENCES", "4", "128"),
        ("VLLM_MAX_COMPLETION_PROMPTS", "8", "1024"),
    ],
)
def test_a_variable_that_would_change_replies_or_security_is_refused(name, refused, taken):
    result = inspect(**{name: refused})
    assert result.returncode == 2
    assert f"{name}: not supported" in result.stderr
    assert inspect(**{name: taken}).returncode == 0
