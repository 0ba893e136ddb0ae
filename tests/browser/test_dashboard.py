"""The plots and the heat map."""

import json
import time

import pytest
from moesaic_server import CHECKPOINTS, Server, wait_until
from selenium.webdriver import ActionChains, Keys

# The colours are those of the bundled style sheet's light and dark schemes.
IDLE, EVEN, HOT, DARK_HOT = [241, 244, 239], [124, 196, 182], [18, 58, 86], [243, 234, 166]


def metrics_of(*engines):
    lines = []
    for number, series in enumerate(engines):
        for name, value in series.items():
            if name == "blocks":
                lines.append(f'vllm:cache_config_info{{engine="{number}",num_gpu_blocks="{value}"}} 1')
            else:
                lines.append(f'vllm:{name}{{engine="{number}",model_name="m"}} {value}')
    return 200, "\n".join(lines)


def engine(blocks, use, first_tokens=(0, 0), drafts=(0, 0)):
    return {
        "blocks": blocks,
        "kv_cache_usage_perc": use,
        "num_requests_running": 2,
        "num_requests_waiting": 1,
        "time_to_first_token_seconds_sum": first_tokens[0],
        "time_to_first_token_seconds_count": first_tokens[1],
        "spec_decode_num_accepted_tokens_total": drafts[0],
        "spec_decode_num_draft_tokens_total": drafts[1],
    }


def expert_load(layers):
    return 200, json.dumps({"layers": layers})


def colour_at(page, down, across):
    """Both coordinates are fractions of the heat map's size."""
    script = """const canvas = document.getElementById('heat-map');
        const [x, y] = [arguments[1] * canvas.width, arguments[0] * canvas.height];
        const copy = new OffscreenCanvas(1, 1).getContext('2d');
        copy.drawImage(canvas, -Math.floor(x), -Math.floor(y));
        return [...copy.getImageData(0, 0, 1, 1).data.slice(0, 3)]"""
    return page.browser.execute_script(script, down, across)


def test_traffic_shows_in_every_plot(page):
    speculation = ["--speculative-config", '{"method": "mtp", "num_speculative_tokens": 2}']
    with Server(CHECKPOINTS / "pangu-w8a8", "--threads", 1, *speculation) as server:
        page.open(server.url)
        page.wait_for("#throughput strong", "0")
        moved = set()

        def all_have_moved():
            server.complete(prompt="Once upon a time", temperature=0, max_tokens=400, ignore_eos=True)
            moved.update(i for i, text in enumerate(page.texts(".plot strong")) if text not in ("0", "–"))
            return len(moved) == 4

        wait_until(all_have_moved)
        assert page.evaluate("document.querySelector('#throughput .line').getBBox().height") > 10
        assert 0 < float(page.texts("#acceptance strong")[0]) <= 100
        page.wait_for("#routing-note", "Busiest is layer")
        assert page.texts("#expert-axis") == ["32 experts →"]


def test_figures_are_summed_over_engines(page, proxy):
    proxy.canned["/metrics"] = metrics_of(engine(100, 0.5), engine(300, 0.1))
    page.open(proxy.url)
    page.wait_for("#requests", "4 running, 2 waiting")
    assert page.texts("#kv-use :is(strong, .note)") == ["20", "80 blocks in use"]

    proxy.canned["/metrics"] = metrics_of(
        engine(100, 0, (0.1, 1), (9, 10)), engine(300, 0, (0.9, 3), (6, 30))
    )
    page.wait_for("#first-token .note", "4 requests")
    assert page.texts(":is(#first-token, #acceptance) strong") == ["250", "37.5"]

    # A restart's smaller counters make no point.
    proxy.canned["/metrics"] = metrics_of(engine(100, 0, (0.9, 1), (1, 2)))
    page.wait_for("#first-token .note", "1 request ")
    assert page.texts(":is(#first-token, #acceptance) strong") == ["250", "37.5"]


def test_throughput_is_tokens_over_time(page, qwen):
    page.open(qwen.url)
    script = """const { readTotals, ratesBetween } = await import('./page/dashboard/metrics.js');
        const rates = ratesBetween(readTotals(arguments[0]), readTotals(arguments[1]), 2);
        return [rates.promptRate, rates.generationRate]"""
    readings = [
        metrics_of(*({"prompt_tokens_total": 10 * n, "generation_tokens_total": n} for n in counts))[1]
        for counts in ([5, 1], [25, 11])
    ]
    assert page.browser.execute_script(script, *readings) == [150, 15]


def test_a_dense_model_without_speculation(page, proxy):
    proxy.canned["/v1/expert_load"] = expert_load([])
    with Server(CHECKPOINTS / "qwen3-moe-bf16", "--no-speculation") as proxy.upstream:
        page.open(proxy.url)
        page.wait_for("#acceptance", "No speculation")
        assert page.texts("#routing-note, #heat-map") == ["This model has no routed experts."]


@pytest.mark.parametrize(("layers", "experts"), [(94, 128), (61, 256)])
def test_the_heat_map_of_a_large_model(page, proxy, layers, experts):
    counts = [[1000] * experts for _ in range(layers)]
    counts[40][:5] = [0, 0, 0, 0, 5000]
    proxy.canned["/v1/expert_load"] = expert_load(counts)
    page.open(proxy.url)
    assert page.texts("#routing-note") == ["Busiest is layer 40, expert 4: 5,000 tokens, 5× an even share"]

    def colour(layer, expert):
        return colour_at(page, (layer + 0.5) / layers, (expert + 0.5) / experts)

    assert [colour(40, 0), colour(40, 4), colour(layers - 1, experts - 1)] == [IDLE, HOT, EVEN]
    page.prefer("dark")
    wait_until(lambda: colour(40, 4) == DARK_HOT)


def test_the_pointer_and_the_arrow_keys_pick_an_expert(page, proxy):
    proxy.canned["/v1/expert_load"] = expert_load([[1, 2, 3], [4, 5, 6], [0, 8, 16]])
    page.open(proxy.url)
    ActionChains(page.browser).move_to_element(page.find("#heat-map")).click().perform()
    page.wait_for("#routing-note", "layer 1, expert 1: 5 tokens, 1× an even share")
    page.press(Keys.DOWN, Keys.DOWN, Keys.LEFT)
    page.wait_for("#routing-note", "layer 2, expert 0: 0 tokens")


def test_the_recent_period_leaves_out_earlier_tokens(page, proxy):
    proxy.canned["/v1/expert_load"] = expert_load([[900, 100]])
    page.open(proxy.url)
    page.find("#routing-period").send_keys("Last")
    page.wait_for("#routing-note", "No tokens in this period")
    proxy.canned["/v1/expert_load"] = expert_load([[910, 130]])
    page.wait_for("#routing-note", "expert 1: 30 tokens, 1.5×")
    proxy.canned["/v1/expert_load"] = expert_load([[1, 2, 3], [3, 2, 1]])  # another model
    page.wait_for("#routing-note", "No tokens in this period")


def test_polling_is_unlogged_and_pauses_while_hidden(page, proxy, qwen):
    page.open(proxy.url)
    start = len(qwen.log())
    wait_until(lambda: proxy.paths.count("/v1/expert_load") >= 2)
    assert '"GET /metrics' not in qwen.log()[start:]
    assert '"GET /v1/' not in qwen.log()[start:]

    page.browser.minimize_window()
    try:
        wait_until(lambda: page.evaluate("document.hidden"))
        time.sleep(0.5)  # for a request that was on its way
        polls = len(proxy.paths)
        time.sleep(3)
        assert len(proxy.paths) == polls
    finally:
        page.browser.maximize_window()
    wait_until(lambda: len(proxy.paths) > polls)
