// The dialog of settings and tools, and what it adds to a request.

import { byId } from "./dom.js";

const EXAMPLE_TOOLS = `[{
  "type": "function",
  "function": {
    "name": "get_weather",
    "parameters": {
      "type": "object",
      "properties": {"city": {"type": "string"}},
      "required": ["city"]
    }
  }
}]`;

const dialog = byId("settings");
const form = dialog.querySelector("form");
const { system, temperature, max_tokens: maxTokens, thinking, tools, example } = form.elements;

function parseTools() {
  const list = JSON.parse(tools.value.trim() || "[]");
  if (!Array.isArray(list)) throw new Error("it must start with [");
  return list;
}

function checkTools() {
  example.disabled = tools.value.trim() !== ""; // it would overwrite the user's own
  try {
    parseTools();
    tools.setCustomValidity("");
  } catch (error) {
    tools.setCustomValidity(`This is not a JSON list: ${error.message}`);
  }
}

/** If a setting is invalid, opens the dialog at it and returns false. */
export function checkSettings() {
  checkTools();
  if (form.checkValidity()) return true;
  dialog.showModal();
  return form.reportValidity();
}

/** A blank setting is left out, so that the server's default holds. */
export function requestFor(messages) {
  const request = { messages };
  if (system.value.trim()) request.messages = [{ role: "system", content: system.value }, ...messages];
  if (temperature.value) request.temperature = temperature.valueAsNumber;
  if (maxTokens.value) request.max_tokens = maxTokens.valueAsNumber;
  if (thinking.value) {
    // Qwen's templates read the first name, and DeepSeek's the second.
    const on = thinking.value === "on";
    request.chat_template_kwargs = { enable_thinking: on, thinking: on };
  }
  const offered = parseTools();
  if (offered.length > 0) request.tools = offered;
  return request;
}

byId("open-settings").addEventListener("click", () => dialog.showModal());
tools.addEventListener("input", checkTools);
example.addEventListener("click", () => {
  tools.value = EXAMPLE_TOOLS;
  tools.focus();
  checkTools();
});
