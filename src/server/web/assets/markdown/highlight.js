// Colours code by Prism's tokens.

import { node } from "./tree.js";

// Some of Prism's patterns take quadratic time, so only the start of a long block is coloured.
const MAX_COLOURED_CHARACTERS = 20_000;
const ALIASES = new Map(
  Object.entries({ "c++": "cpp", "c#": "cs", cuda: "cpp", golang: "go", jsonc: "json", rs: "rust", zsh: "sh" }),
);

function nodesOf(content) {
  return [content].flat().map((token) => {
    if (typeof token === "string") return token;
    return node("span", { "data-token": [token.type, token.alias ?? []].flat().join(" ") }, nodesOf(token.content));
  });
}

/** Returns the nodes for `code`. `remember(key, make)` may return what an earlier `make` did. */
export function highlight(code, language, remember) {
  const name = ALIASES.get(language) ?? language;
  const grammar = Object.hasOwn(Prism.languages, name) && Prism.languages[name];
  if (typeof grammar !== "object") return [code];
  const start = code.slice(0, MAX_COLOURED_CHARACTERS).replace(/[\ud800-\udbff]$/, "");
  const coloured = remember(`code ${name} ${start}`, () => nodesOf(Prism.tokenize(start, grammar)));
  return start === code ? coloured : [...coloured, code.slice(start.length)];
}
