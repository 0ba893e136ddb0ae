// Whether the server is there, which model it has, and whether it takes our key.

import { getExpertLoad, getModel, hasKey, setKey } from "./api.js";
import { byId, setText } from "./dom.js";
import { repeatWhileVisible } from "./repeat.js";

const INTERVAL_MS = 2000;
const LABELS = { checking: "Connecting", ready: "Ready", locked: "Needs a key", down: "Unavailable" };

let state = "checking";

export const mayLackKey = () => state === "checking" || state === "locked";

function enter(next, outage = "") {
  state = next;
  byId("status").dataset.state = next;
  setText(byId("status"), LABELS[next]);
  setText(byId("outage"), outage);
  byId("key-form").hidden = next !== "locked";
}

async function showModel() {
  const { id } = await getModel();
  setText(byId("model"), id);
  document.title = `${id} · moesaic`;
}

function showFailure(error) {
  if (error.status !== 401) return enter("down", `${error.message}. The page keeps trying.`);
  const prompt = hasKey() ? "The server refused that API key." : "This server needs an API key.";
  setText(byId("key-prompt"), prompt);
  enter("locked");
  byId("key").focus();
}

/** The route of the experts' load serves as the probe, since it needs the key and fails with the engine. */
export function watchServer({ onExpertLoad, onReady }) {
  async function check() {
    if (state === "locked") return;
    onExpertLoad(await getExpertLoad());
    if (state === "ready") return;
    await showModel(); // a server that comes back may have another
    enter("ready");
    onReady();
  }
  const checkNow = repeatWhileVisible(INTERVAL_MS, check, showFailure);

  byId("key-form").addEventListener("submit", (event) => {
    event.preventDefault();
    setKey(byId("key").value.trim());
    event.target.reset();
    enter("checking");
    byId("message").focus();
    checkNow();
  });
}
