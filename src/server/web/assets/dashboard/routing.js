// The card of routing load: which counts the heat map gets, and the words beside it.

import { byId, setText } from "../dom.js";
import { approximate, counted } from "../format.js";
import { HeatMap } from "./heat_map.js";

const RECENT_MS = 30_000;

const period = byId("routing-period");
const heatMap = new HeatMap(byId("heat-map"), byId("heat-cursor"), describe);

let readings = []; // of the recent past, oldest first
let counts = []; // by layer and expert, for the chosen period
let loads = []; // the counts, as multiples of the layer's mean

const sum = (values) => values.reduce((total, value) => total + value, 0);

function relativeToMean(layer) {
  const mean = sum(layer) / layer.length;
  return layer.map((count) => (count > 0 ? count / mean : 0));
}

/** Returns false after a restart, when the counts begin anew and may be another model's. */
const continues = (before, after) =>
  before.length === after.length &&
  after.every((layer, l) => layer.length === before[l].length && sum(layer) >= sum(before[l]));

function busiest() {
  const peaks = loads.map((layer) => Math.max(...layer));
  const row = peaks.indexOf(Math.max(...peaks));
  return { row, column: loads[row].indexOf(peaks[row]) };
}

const aboutCell = ({ row, column }) =>
  `layer ${row}, expert ${column}: ${counted(counts[row][column], "token")}, ` +
  `${approximate(loads[row][column])}× an even share`;

function note() {
  if (counts.length === 0) return "This model has no routed experts.";
  if (heatMap.picked) return `At ${aboutCell(heatMap.picked)}`;
  if (counts.every((layer) => sum(layer) === 0)) return "No tokens in this period.";
  return `Busiest is ${aboutCell(busiest())}`;
}

function describe() {
  // A screen reader hears of a cell that its user picks, but not of every update.
  byId("routing-note").setAttribute("aria-live", heatMap.picked ? "polite" : "off");
  setText(byId("routing-note"), note());
}

function render() {
  if (readings.length === 0) return;
  const [oldest, newest] = [readings[0].layers, readings.at(-1).layers];
  counts = period.value === "all" ? newest : newest.map((layer, l) => layer.map((n, e) => n - oldest[l][e]));
  loads = counts.map(relativeToMean);

  byId("routing").hidden = period.hidden = counts.length === 0;
  setText(byId("layer-axis"), `${counted(counts.length, "layer")} →`);
  setText(byId("expert-axis"), `${counted(counts[0]?.length ?? 0, "expert")} →`);
  heatMap.show(loads);
  describe();
}

period.addEventListener("change", render);

/** `layers` holds each expert's tokens since start-up. */
export function showRouting(layers) {
  const time = performance.now();
  if (readings.length > 0 && !continues(readings.at(-1).layers, layers)) readings = [];
  readings = [...readings.filter((reading) => reading.time >= time - RECENT_MS), { time, layers }];
  render();
}
