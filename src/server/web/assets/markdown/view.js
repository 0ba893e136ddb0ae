// Keeps an element showing a Markdown text that grows.

import { copyFrom } from "../clipboard.js";
import { MarkdownParser } from "./parse.js";
import { patch } from "./tree.js";

const SHORTEST_PAUSE_MS = 30;
// The pause after a drawing is this many times as long as the drawing, so a long reply leaves the page free.
const PAUSE_FACTOR = 4;

export class MarkdownView {
  #element;
  #parser = new MarkdownParser();
  #nodes = [];
  #drawn = "";
  #wanted = "";
  #pause = null;

  constructor(element) {
    this.#element = element;
    element.addEventListener("click", ({ target }) => {
      if (!target.matches(".copy-code")) return;
      copyFrom(target, target.closest(".code-block").querySelector("pre").textContent);
    });
  }

  /** Draws `text` now or soon. */
  show(text) {
    this.#wanted = text;
    if (this.#pause === null) this.flush();
  }

  /** Draws the latest text now. */
  flush() {
    clearTimeout(this.#pause);
    this.#pause = null;
    if (this.#wanted === this.#drawn) return;
    const start = performance.now();
    const nodes = this.#parser.parse(this.#wanted);
    patch(this.#element, this.#nodes, nodes);
    [this.#nodes, this.#drawn] = [nodes, this.#wanted];
    const pauseMs = Math.max(SHORTEST_PAUSE_MS, PAUSE_FACTOR * (performance.now() - start));
    this.#pause = setTimeout(() => this.flush(), pauseMs);
  }
}
