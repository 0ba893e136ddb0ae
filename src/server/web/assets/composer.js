// The box to write in, with its buttons and keys.

import { byId } from "./dom.js";

const form = byId("composer");
const box = byId("message");
const send = byId("send");
const stop = byId("stop");

/** Safari ends a composition before the key that confirms it arrives, and marks that key only by its code. */
const belongsToInputMethod = (event) => event.isComposing || event.keyCode === 229;

export const isEscape = (event) => event.key === "Escape" && !belongsToInputMethod(event);

/** Enter submits `target`, and Shift+Enter breaks the line. */
export function submitOnEnter(target) {
  target.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || belongsToInputMethod(event)) return;
    if (!(event.target instanceof HTMLTextAreaElement)) return;
    event.preventDefault();
    target.requestSubmit();
  });
}

export function startComposer({ onSend, onStop }) {
  submitOnEnter(form);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (box.value.trim()) onSend(box.value);
  });
  stop.addEventListener("click", onStop);
  document.addEventListener("keydown", (event) => {
    if (isEscape(event) && !byId("settings").open) onStop();
  });
}

export function showBusy(busy) {
  if ([send, stop].includes(document.activeElement)) focusComposer(); // a hidden button would drop the focus
  send.hidden = busy;
  stop.hidden = !busy;
}

export function focusComposer() {
  box.focus({ preventScroll: true });
}

export function clearDraft() {
  box.value = "";
}

/** Keeps whatever has been typed since. */
export function restoreDraft(text) {
  box.value = box.value ? `${text}\n${box.value}` : text;
}

/** Says whether the focus waits here with nothing typed, so that moving it interrupts nobody. */
export const isIdle = () => document.activeElement === box && !box.value;
