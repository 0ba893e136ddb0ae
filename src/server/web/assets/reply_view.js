// One reply on the page: its folded reasoning, its text, and its tool calls with boxes for their results.

import { copyFrom } from "./clipboard.js";
import { submitOnEnter } from "./composer.js";
import { fromTemplate, setText } from "./dom.js";
import { MarkdownView } from "./markdown/view.js";

/** Adds only the new end of `text`, so that a selection survives while the reply grows. */
function extend(element, text) {
  const node = element.firstChild;
  if (node) node.appendData(text.slice(node.length));
  else if (text) element.append(text);
}

export class ReplyView {
  element = fromTemplate("reply-template");
  #reasoning = new MarkdownView(this.#part(".reasoning"));
  #content = new MarkdownView(this.#part(".content"));
  #answer = "";
  #calls = [];

  constructor(onRetry) {
    this.#part(".copy").addEventListener("click", ({ target }) => copyFrom(target, this.#answer));
    this.#part(".retry").addEventListener("click", onRetry);
  }

  #part(selector) {
    return this.element.querySelector(selector);
  }

  show({ reasoning, content, calls }) {
    const thoughts = reasoning.trim();
    this.#answer = content.trim();
    this.#part("details").hidden = !thoughts;
    if (this.#answer || calls.length > 0) setText(this.#part("summary"), "Reasoning");
    this.#reasoning.show(thoughts);
    this.#content.show(this.#answer);

    this.#part(".calls").hidden = calls.length === 0;
    calls.forEach((call, index) => {
      const card = (this.#calls[index] ??= this.#addCall(call.function.name));
      extend(card.querySelector(".arguments"), call.function.arguments);
    });
  }

  #addCall(name) {
    const card = fromTemplate("call-template");
    setText(card.querySelector(".name"), name);
    this.#part(".calls button").before(card);
    return card;
  }

  finish(note) {
    this.#reasoning.flush();
    this.#content.flush();
    this.#part("footer").hidden = false;
    this.#part(".copy").hidden = !this.#answer;
    this.element.removeAttribute("aria-busy");
    setText(this.#part("summary"), "Reasoning");
    setText(this.#part(".note"), note);
  }

  /** `onResults` gets a text for each call. */
  askForResults(onResults) {
    const form = this.#part(".calls");
    submitOnEnter(form);
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      onResults(this.#calls.map((card) => card.querySelector("textarea").value));
    });
    setText(this.#part(".calls button"), this.#calls.length > 1 ? "Send results" : "Send result");
    this.showResults("open");
  }

  /** `state` is "open", "sent" or "skipped". */
  showResults(state) {
    this.#part("fieldset").disabled = this.#part(".calls button").hidden = state !== "open";
    for (const card of this.#calls) card.querySelector("label").hidden = state === "skipped";
  }

  focusResults() {
    this.#part("textarea").focus();
  }
}
