// Keeps the four plots up to date.

import { getMetrics } from "../api.js";
import { mayLackKey } from "../connection.js";
import { byId, setText } from "../dom.js";
import { approximate, counted } from "../format.js";
import { ratesBetween, readTotals } from "./metrics.js";
import { Plot } from "./plot.js";
import { repeatWhileVisible } from "../repeat.js";

const INTERVAL_MS = 1000;
// A rate over a longer time, as when the page was hidden, would pass for a current one.
const LONGEST_STEP_MS = 5000;

const plots = {
  throughput: new Plot({ id: "throughput", title: "Throughput", unit: "tokens/s" }),
  firstToken: new Plot({ id: "first-token", title: "First token", unit: "ms", dots: true }),
  cache: new Plot({ id: "kv-use", title: "KV cache", unit: "%" }),
  drafts: new Plot({ id: "acceptance", title: "Draft acceptance", unit: "%", dots: true, top: 100 }),
};

function show(time, totals, rates) {
  const { promptRate, generationRate, firstTokenMs, acceptedPercent } = rates;
  const { usedBlocks, totalBlocks, firstTokens, draftTokens } = totals;
  const drafted = Number.isFinite(draftTokens)
    ? `${counted(draftTokens, "token")} drafted`
    : "No speculation";
  plots.throughput.add(time, generationRate, `Prompts: ${approximate(promptRate || 0)} tokens/s`);
  plots.firstToken.add(time, firstTokenMs, `${counted(firstTokens, "request")} in all`);
  plots.cache.add(time, (100 * usedBlocks) / totalBlocks, `${counted(usedBlocks, "block")} in use`);
  plots.drafts.add(time, acceptedPercent, drafted);
  setText(byId("requests"), `${totals.running} running, ${totals.waiting} waiting`);
  byId("plots").classList.remove("stale");
}

function showFailure(error) {
  setText(byId("requests"), `No metrics: ${error.message}`);
  byId("plots").classList.add("stale");
}

/** Returns a function that takes a reading at once. */
export function watchMetrics() {
  byId("plots").append(...Object.values(plots).map((plot) => plot.element));

  let last = { time: -Infinity };
  async function sample() {
    if (mayLackKey()) return;
    const totals = readTotals(await getMetrics());
    const time = performance.now();
    const stepMs = time - last.time;
    const follows = stepMs <= LONGEST_STEP_MS;
    if (!follows) plots.cache.add(time, NaN, ""); // breaks its line, as the missing rates break theirs
    show(time, totals, follows ? ratesBetween(last.totals, totals, stepMs / 1000) : {});
    last = { time, totals };
  }
  return repeatWhileVisible(INTERVAL_MS, sample, showFailure);
}
