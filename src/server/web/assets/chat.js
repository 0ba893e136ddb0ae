// The conversation. A turn that fails before the model has begun to reply is handed back to the user.

import { streamChat } from "./api.js";
import * as composer from "./composer.js";
import { byId, setText } from "./dom.js";
import { counted } from "./format.js";
import { Reply } from "./reply.js";
import { ReplyView } from "./reply_view.js";
import { checkSettings, requestFor } from "./settings.js";
import * as transcript from "./transcript.js";
import { UserView } from "./user_view.js";

/** Each turn has its `input`, which is the user's message or tools' results, and the `reply` to that. */
let turns = [];
/** This variable is set only while a reply streams. */
let aborter = null;

const showError = (text) => setText(byId("chat-error"), text);

const fromUser = (text) => [{ role: "user", content: text }];

/** Returns the messages that ask for the last turn's reply. */
function history(chain) {
  return chain.flatMap(({ input, reply }, index) => {
    const next = chain[index + 1];
    return next ? [...input, reply.message({ answered: next.input[0].role === "tool" })] : input;
  });
}

function newTurn(input) {
  const turn = { input, reply: new Reply(), view: new ReplyView(() => retry(turn)) };
  if (input[0].role === "user") turn.userView = new UserView(input[0].content, (text) => edit(turn, text));
  turn.elements = [turn.userView, turn.view].filter(Boolean).map(({ element }) => element);
  return turn;
}

function closingNote({ finishReason, tokens }, stopped) {
  if (!finishReason) return stopped ? "Stopped" : "Incomplete";
  const length = tokens === null ? "" : counted(tokens, "token");
  return finishReason === "length" ? `Cut off at the limit: ${length}` : length;
}

async function streamInto(reply, view, messages, signal) {
  try {
    for await (const chunk of streamChat(requestFor(messages), signal)) {
      reply.add(chunk);
      view.show(reply);
    }
  } catch (error) {
    if (!signal.aborted) showError(`${error.message}.`);
  }
  view.finish(closingNote(reply, signal.aborted));
}

function setAborter(next) {
  aborter = next;
  composer.showBusy(next !== null);
  transcript.showBusy(next !== null);
}

/** The new turn follows the first `kept` turns. It replaces the others only once the model has replied. */
async function takeTurn(input, handBack, kept = turns.length) {
  const [before, turn] = [turns, newTurn(input)];
  const { reply, view } = turn;
  const chain = [...turns.slice(0, kept), turn];
  const replaced = turns.slice(kept).flatMap(({ elements }) => elements);
  for (const element of replaced) element.hidden = true;
  showError("");
  transcript.append(turn.elements);
  setAborter(new AbortController());
  await streamInto(reply, view, history(chain), aborter.signal);
  setAborter(null);

  if (turns !== before) return; // a new chat has begun
  for (const element of reply.isBlank ? turn.elements : replaced) element.remove();
  if (reply.isBlank) {
    for (const element of replaced) element.hidden = false;
    if (turns.at(-1)?.reply.awaitsResults) turns.at(-1).view.showResults("open");
    return handBack();
  }
  turns = chain;
  if (reply.awaitsResults) {
    view.askForResults(sendResults);
    if (composer.isIdle()) view.focusResults();
  }
}

const maySend = () => !aborter && checkSettings();

function sendText(text) {
  if (!maySend()) return;
  turns.at(-1)?.view.showResults("skipped");
  composer.clearDraft();
  takeTurn(fromUser(text), () => composer.restoreDraft(text));
}

function sendResults(texts) {
  if (!maySend()) return;
  const { reply, view } = turns.at(-1);
  composer.focusComposer();
  view.showResults("sent");
  const results = texts.map((content, i) => ({ role: "tool", tool_call_id: reply.calls[i].id, content }));
  takeTurn(results, () => view.focusResults());
}

function retry(turn) {
  if (!maySend()) return;
  composer.focusComposer();
  takeTurn(turn.input, () => {}, turns.indexOf(turn));
}

function edit(turn, text) {
  if (!maySend()) return;
  composer.focusComposer();
  takeTurn(fromUser(text), () => turn.userView.edit(text), turns.indexOf(turn));
}

function stop() {
  aborter?.abort();
}

function startAnew() {
  stop();
  turns = [];
  transcript.clear();
  showError("");
  composer.focusComposer();
}

export function startChat() {
  composer.startComposer({ onSend: sendText, onStop: stop });
  byId("new-chat").addEventListener("click", startAnew);
}
