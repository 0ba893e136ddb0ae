// Copying, with the outcome shown on the button that asked for it.

import { setText } from "./dom.js";

const OUTCOME_MS = 1500;

/** Browsers offer navigator.clipboard only to HTTPS and localhost, and this older way to any page. */
function copyByCommand(text) {
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  return copied;
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return copyByCommand(text);
  }
}

export async function copyFrom(button, text) {
  const label = (button.dataset.label ??= button.textContent);
  setText(button, (await copy(text)) ? "Copied" : "Could not copy");
  setTimeout(() => setText(button, label), OUTCOME_MS);
}
