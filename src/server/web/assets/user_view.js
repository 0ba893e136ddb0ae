// One of the user's messages on the page, with the box in which it is edited.

import { copyFrom } from "./clipboard.js";
import { isEscape, submitOnEnter } from "./composer.js";
import { fromTemplate, setText } from "./dom.js";

export class UserView {
  element = fromTemplate("user-template");
  #form = this.element.querySelector("form");
  #box = this.element.querySelector("textarea");
  #editButton = this.element.querySelector(".edit");

  /** `onEdit` gets the new text. */
  constructor(text, onEdit) {
    setText(this.element.querySelector(".user"), text);
    this.element.querySelector(".copy").addEventListener("click", ({ target }) => copyFrom(target, text));
    this.#editButton.addEventListener("click", () => this.edit(text));
    this.element.querySelector(".cancel").addEventListener("click", () => this.#cancel());

    // The Send button may appear where Edit was, under the second half of a double click.
    this.#form.addEventListener("click", (event) => {
      if (event.detail > 1) event.preventDefault();
    });
    submitOnEnter(this.#form);
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      if (this.#box.value.trim()) onEdit(this.#box.value);
    });
    this.#form.addEventListener("keydown", (event) => {
      if (!isEscape(event)) return;
      event.stopPropagation(); // It would also stop a reply.
      this.#cancel();
    });
  }

  edit(text) {
    this.#form.hidden = false;
    this.#box.value = text;
    this.#box.focus();
  }

  #cancel() {
    this.#form.hidden = true;
    this.#editButton.focus();
  }
}
