// Turns the text of /metrics into the figures that the page plots.

const SERIES = /^vllm:(\w+)\{(.*)\} (\S+)$/s;
const LABEL = /(\w+)="((?:[^"\\]|\\.)*)"/g;

/** Maps each metric's name to its series. */
function parse(text) {
  const metrics = new Map();
  for (const line of text.split("\n")) {
    const [, name, labelText, value] = line.match(SERIES) ?? [];
    if (!name) continue;
    const labels = Object.fromEntries([...labelText.matchAll(LABEL)].map((match) => match.slice(1)));
    if (!metrics.has(name)) metrics.set(name, []);
    metrics.get(name).push({ labels, value: Number(value) });
  }
  return metrics;
}

/** Fractions do not add up, so each engine's is weighted by the size of its cache. */
function cacheUse(metrics) {
  const caches = metrics.get("cache_config_info") ?? [];
  const blocksOf = new Map(caches.map(({ labels }) => [labels.engine, Number(labels.num_gpu_blocks)]));
  let used = 0;
  let total = 0;
  for (const { labels, value } of metrics.get("kv_cache_usage_perc") ?? []) {
    const blocks = blocksOf.get(labels.engine) ?? 0;
    used += value * blocks;
    total += blocks;
  }
  return { usedBlocks: Math.round(used), totalBlocks: total };
}

/** Sums the server's gauges and counters over its engines. A missing one is NaN. */
export function readTotals(text) {
  const metrics = parse(text);
  const sum = (name) => metrics.get(name)?.reduce((total, { value }) => total + value, 0) ?? NaN;
  return {
    ...cacheUse(metrics),
    running: sum("num_requests_running"),
    waiting: sum("num_requests_waiting"),
    promptTokens: sum("prompt_tokens_total"),
    generatedTokens: sum("generation_tokens_total"),
    firstTokens: sum("time_to_first_token_seconds_count"),
    firstTokenSeconds: sum("time_to_first_token_seconds_sum"),
    draftTokens: sum("spec_decode_num_draft_tokens_total"),
    acceptedTokens: sum("spec_decode_num_accepted_tokens_total"),
  };
}

/** Returns the rates between two readings. A figure is NaN if it had no events, or after a restart. */
export function ratesBetween(before, after, seconds) {
  const growth = (name) => (after[name] >= before[name] ? after[name] - before[name] : NaN);
  return {
    promptRate: growth("promptTokens") / seconds,
    generationRate: growth("generatedTokens") / seconds,
    firstTokenMs: (1000 * growth("firstTokenSeconds")) / growth("firstTokens"),
    acceptedPercent: (100 * growth("acceptedTokens")) / growth("draftTokens"),
  };
}
