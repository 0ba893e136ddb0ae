"""`moesaic eval`, held against numbers worked out here from a server's logprobs."""

import json
import math
import shutil
from statistics import fmean

import pytest
from moesaic_server import CHECKPOINTS, ROOT, Server, run

FLOAT = CHECKPOINTS / "qwen3-moe-bf16"
QUANTIZED = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
PROSE = ROOT / "tests" / "data" / "prose.txt"
VOCABULARY = 1024


def evaluate(model, *flags, text=PROSE):
    result = run("eval", model, "--text", text, "--json", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def refusal(*arguments):
    result = run("eval", *arguments)
    assert (result.returncode in (1, 2), result.stdout) == (True, "")
    return result.stderr.splitlines()[-1]


@pytest.fixture(scope="module")
def servers():
    with Server(QUANTIZED) as quantized, Server(FLOAT) as unquantized:
        yield quantized, unquantized


@pytest.fixture(scope="module")
def tokens(servers):
    return servers[0].call("/tokenize", {"prompt": PROSE.read_text(encoding="utf-8")})["tokens"]


def predictions(server, windows, top=20):
    """Gives each scored token's logprob, and the best tokens' logprobs by id, best first."""
    choices = server.complete(prompt=windows, max_tokens=1, prompt_logprobs=top)["choices"]
    for window, choice in zip(windows, choices, strict=True):
        for token, place in zip(window[1:], choice["prompt_logprobs"][1:], strict=True):
            ranked = sorted(place, key=lambda id_, place=place: place[id_]["rank"])[:top]
            yield place[str(token)]["logprob"], {int(id_): place[id_]["logprob"] for id_ in ranked}


def distribution(server, context):
    """Returns the logprob of every token of the vocabulary after `context`."""
    logprobs = []
    for first in range(0, VOCABULARY, 128):
        windows = [[*context, token] for token in range(first, first + 128)]
        scored = [logprob for logprob, _ in predictions(server, windows, top=0)]
        logprobs += scored[len(context) - 1 :: len(context)]
    return logprobs


def test_perplexity_agreement_and_differences_match_the_servers_logprobs(servers, tokens):
    windows = [tokens[:100], tokens[100:200], tokens[200:230]]
    ours, theirs = (list(predictions(server, windows)) for server in servers)
    pairs = list(zip(ours, theirs, strict=True))
    differences = [abs(a - b) for (a, _), (b, _) in pairs]

    result = evaluate(QUANTIZED, "--against", FLOAT, "--window", 100, "--max-tokens", 230)
    assert (result["windows"], result["scored_tokens"]) == (3, 227)
    assert result["perplexity"] == pytest.approx(math.exp(-fmean(logprob for logprob, _ in ours)))
    other = result["against"]
    assert other["perplexity"] == pytest.approx(math.exp(-fmean(logprob for logprob, _ in theirs)))
    assert other["top1_agreement"] == fmean(next(iter(a)) == next(iter(b)) for (_, a), (_, b) in pairs)
    assert other["mean_logprob_difference"] == pytest.approx(fmean(differences), abs=1e-6)
    assert other["max_logprob_difference"] == pytest.approx(max(differences), abs=1e-6)


def test_both_divergences_match_the_servers_whole_distributions(servers, tokens, tmp_path):
    # Between models as close as two roundings of one, the direction of the divergence would not show.
    distant = shutil.copytree(FLOAT, tmp_path / "model")
    config = json.loads((FLOAT / "config.json").read_bytes()) | {"num_experts_per_tok": 1}
    (distant / "config.json").write_text(json.dumps(config))
    with Server(distant) as server:
        pairs = [[distribution(each, tokens[:length]) for each in (server, servers[1])] for length in (1, 2)]

    exact, reversed_, estimated = [], [], []
    for q, p in pairs:
        exact.append(sum(math.exp(a) * (a - b) for a, b in zip(p, q, strict=True)))
        reversed_.append(sum(math.exp(b) * (b - a) for a, b in zip(p, q, strict=True)))
        top = sorted(range(VOCABULARY), key=p.__getitem__)[-20:]
        p_rest, q_rest = (1 - sum(math.exp(each[token]) for token in top) for each in (p, q))
        estimated.append(
            sum(math.exp(p[t]) * (p[t] - q[t]) for t in top) + p_rest * math.log(p_rest / q_rest)
        )

    rounding = 1e-6  # of a float32 logprob
    assert abs(fmean(exact) - fmean(reversed_)) > 100 * rounding
    local = evaluate(distant, "--against", FLOAT, "--max-tokens", 3)["against"]
    assert local["kl_divergence"] == pytest.approx(fmean(exact), abs=rounding)
    remote = evaluate(distant, "--against-url", servers[1].url, "--max-tokens", 3)["against"]
    assert remote["kl_divergence_top20"] == pytest.approx(fmean(estimated), abs=rounding)


def test_a_server_compares_as_its_checkpoint_does(servers):
    flags = ("--window", 64, "--max-tokens", 150)
    local = evaluate(QUANTIZED, "--against", FLOAT, *flags)["against"]
    remote = evaluate(QUANTIZED, "--against-url", servers[1].url, *flags)["against"]
    assert 0 < remote.pop("kl_divergence_top20") < local.pop("kl_divergence")
    assert remote == pytest.approx(local, abs=1e-6, rel=1e-6)


@pytest.mark.parametrize("tail", ["", "/", "/v1", "/v1/"])
def test_a_server_of_the_same_checkpoint_agrees(servers, tail):
    other = evaluate(QUANTIZED, "--against-url", servers[0].url + tail, "--max-tokens", 40)["against"]
    assert other["top1_agreement"] == 1
    assert other["max_logprob_difference"] < 1e-6
    assert other["kl_divergence_top20"] < 1e-6


def test_the_text_form_labels_the_estimate(servers):
    flags = ("eval", QUANTIZED, "--text", PROSE, "--max-tokens", 20)
    assert "top 20" in run(*flags, "--against-url", servers[1].url).stdout
    exact = run(*flags, "--against", FLOAT).stdout
    assert "KL divergence" in exact
    assert "top 20" not in exact


def test_a_servers_refusal_is_quoted(servers):
    message = refusal(QUANTIZED, "--text", PROSE, "--against-url", servers[0].url, "--against-name", "absent")
    assert "HTTP 404" in message
    assert "absent" in message


def test_engine_flags_apply_to_the_model_alone():
    plain = evaluate(FLOAT, "--against", FLOAT, "--max-tokens", 60)
    assert (plain["against"]["kl_divergence"], plain["against"]["top1_agreement"]) == (0, 1)
    quantized = evaluate(FLOAT, "--against", FLOAT, "--max-tokens", 60, "--quantization", "w8a8")
    assert quantized["against"]["perplexity"] == plain["perplexity"] != quantized["perplexity"]


def test_steps_and_threads_change_no_bit():
    flags = ("--against", FLOAT, "--window", 90, "--max-tokens", 181)
    whole = evaluate(QUANTIZED, *flags, "--threads", 1)
    assert whole["windows"] == 2  # a lone last token cannot be scored
    assert evaluate(QUANTIZED, *flags, "--max-num-batched-tokens", 37, "--threads", 2) == whole


def test_each_window_opens_with_the_tokenizers_bos(tmp_path):
    folder = shutil.copytree(FLOAT, tmp_path / "model")
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    bos = tokenizer["added_tokens"][0]
    text = {"Sequence": {"id": "A", "type_id": 0}}
    tokenizer["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": bos["content"], "type_id": 0}}, text],
        "pair": [text],
        "special_tokens": {
            bos["content"]: {"id": bos["content"], "ids": [bos["id"]], "tokens": [bos["content"]]}
        },
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": bos["content"]}))
    result = evaluate(folder, "--window", 11, "--max-tokens", 30)
    assert (result["windows"], result["scored_tokens"]) == (3, 30)
    spelled = tmp_path / "spelled.txt"
    spelled.write_text(bos["content"] + PROSE.read_text(encoding="utf-8"), encoding="utf-8")
    assert evaluate(folder, "--window", 11, "--max-tokens", 30, text=spelled) == result
    assert "another tokenizer" in refusal(FLOAT, "--text", PROSE, "--against", folder)


@pytest.mark.parametrize(("mark", "ending"), [("\ufeff", "\n"), ("", "\r\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_a_mark_and_line_endings_change_nothing(tmp_path, mark, ending):
    text = "Café opens.\n\nIt is late.\n"
    (tmp_path / "clean").write_bytes(text.encode())
    (tmp_path / "saved").write_bytes((mark + text.replace("\n", ending)).encode())
    assert evaluate(FLOAT, text=tmp_path / "saved") == evaluate(FLOAT, text=tmp_path / "clean")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Some text".encode("utf-16"), "UTF-16"),
        ("Some text".encode("utf-16-be"), "UTF-16"),
        ("One\r\nCafé".encode("cp1252"), "line 2 is not UTF-8"),
        (b"Some\0text", "NUL bytes"),
        (b"", "empty"),
        (b"\xef\xbb\xbf \r\n", "blank"),
        (b"a", "too short"),
    ],
)
def test_a_text_that_cannot_be_scored_is_explained(tmp_path, content, cause):
    (tmp_path / "text").write_bytes(content)
    assert cause in refusal(FLOAT, "--text", tmp_path / "text")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ((), "--text"),
        (("--text", CHECKPOINTS), "directory"),
        (("--text", CHECKPOINTS / "absent"), "absent"),
        (("--text", PROSE, "--window", 1), "--window"),
        (("--text", PROSE, "--window", 65, "--max-model-len", 64), "--window"),
        (("--text", PROSE, "--against", FLOAT, "--against-url", "unused"), "not both"),
        (("--text", PROSE, "--api-key", "key"), "--against-url"),
        (("--text", PROSE, "--against", CHECKPOINTS / "pangu-bf16"), "another tokenizer"),
    ],
)
def test_misuse_is_explained(flags, cause):
    assert cause in refusal(FLOAT, *flags)
