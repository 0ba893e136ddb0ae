// A card with one figure, and its recent history.

import { fromTemplate, setText } from "../dom.js";
import { approximate } from "../format.js";

const HISTORY_MS = 120_000;
const SIDE = 100; // of the drawing's viewBox

/** Returns the smallest of 1, 2, 5, 10, 20 and so on that is at least `value`. */
function roundUp(value) {
  const scale = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return scale * [1, 2, 5, 10].find((digit) => digit * scale >= value);
}

/** Splits the points into segments, at those that have no value. */
function segments(points) {
  const found = [[]];
  for (const point of points) {
    if (Number.isFinite(point.y)) found.at(-1).push(point);
    else found.push([]);
  }
  return found.filter((segment) => segment.length > 0);
}

const outline = (segment) => `M${segment.map(({ x, y }) => `${x.toFixed(2)} ${y.toFixed(2)}`).join("L")}h0`;

const areaUnder = (segment) => `${outline(segment)}V${SIDE}H${segment[0].x.toFixed(2)}Z`;

export class Plot {
  #samples = [];
  #dots;
  #top;

  /** `dots` suits a figure that has a value only now and then. Without `top`, the scale adapts. */
  constructor({ id, title, unit, dots = false, top }) {
    this.#dots = dots;
    this.#top = top;
    this.element = fromTemplate("plot-template");
    this.element.id = id;
    this.element.classList.toggle("dots", dots);
    this.#write("h3", title);
    this.#write(".unit", unit);
  }

  /** `time` is in milliseconds. A `value` that is no number leaves a gap. */
  add(time, value, note) {
    this.#samples = this.#samples.filter((sample) => sample.time >= time - HISTORY_MS);
    this.#samples.push({ time, value });
    const values = this.#samples.map((sample) => sample.value).filter(Number.isFinite);
    const reading = this.#dots ? values.at(-1) : value;
    const top = this.#top ?? roundUp(Math.max(0, ...values));

    this.#write("strong", Number.isFinite(reading) ? approximate(reading) : "–");
    this.#write(".note", note);
    this.#write(".top", values.length > 0 ? approximate(top) : "");
    this.#draw(time, top);
  }

  #write(selector, text) {
    setText(this.element.querySelector(selector), text);
  }

  #draw(now, top) {
    const points = this.#samples.map(({ time, value }) => ({
      x: SIDE * (1 - (now - time) / HISTORY_MS),
      y: SIDE * (1 - value / top),
    }));
    const joined = segments(points);
    const lines = this.#dots ? joined.flat().map((point) => [point]) : joined;
    this.element.querySelector(".line").setAttribute("d", lines.map(outline).join(""));
    this.element.querySelector(".area").setAttribute("d", lines.map(areaUnder).join(""));
  }
}
