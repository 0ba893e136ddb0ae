// Turns Markdown into a tree, by markdown-it's tokens. The library's HTML is never used, and no tag or
// attribute name comes from the text.

import { highlight } from "./highlight.js";
import { node } from "./tree.js";

// A short text can describe a huge table or a very deep nest. Past these limits it is shown as it is.
const MAX_DEPTH = 40;
const MAX_BLOCK_TOKENS = 200_000;
// Parsing one paragraph can take quadratic time, so a longer one is shown as it is.
const MAX_PARAGRAPH_CHARACTERS = 10_000;

const isSafeLink = (address) => /^(https?:\/\/|mailto:)/i.test(address);

const library = markdownit({ html: false, breaks: true, linkify: true });
library.validateLink = isSafeLink;
// Names such as main.py would count as addresses.
library.linkify.set({ fuzzyLink: false, fuzzyEmail: false });

class TooComplex extends Error {}

class BoundedTokens extends Array {
  push(token) {
    if (this.length >= MAX_BLOCK_TOKENS || token.level >= MAX_DEPTH) throw new TooComplex();
    return super.push(token);
  }
}

const verbatim = (text) => node("span", { class: "verbatim" }, [text]);

function link(address, children = []) {
  if (!isSafeLink(address)) return node("span", {}, children);
  return node("a", { href: address, target: "_blank", rel: "noopener noreferrer" }, children);
}

/** Returns the node for a token that opens one. Its children are still to come. */
function container(token) {
  switch (token.type) {
    case "link_open":
      return link(token.attrGet("href"));
    case "heading_open": // The page itself has the first two levels.
      return node(`h${Math.min(Number(token.tag[1]) + 2, 6)}`, { dir: "auto" });
    case "paragraph_open":
    case "bullet_list_open":
      return node(token.tag, { dir: "auto" });
    case "ordered_list_open":
      return node("ol", { dir: "auto", start: String(token.attrGet("start") ?? 1) });
    case "table_open": // It scrolls sideways, which the keyboard must be able to do.
      return node("table", { tabindex: "0" });
    case "th_open":
    case "td_open":
      return node(token.tag, { "data-align": token.attrGet("style")?.replace("text-align:", "") ?? "start" });
    default:
      return node(token.tag);
  }
}

/** Parses successive versions of one text. What has not changed is neither parsed again nor a new object. */
export class MarkdownParser {
  #references = {};
  #earlier = new Map();
  #current = new Map();

  parse(text) {
    [this.#earlier, this.#current] = [this.#current, new Map()];
    try {
      const [tokens, found] = [new BoundedTokens(), { references: {} }];
      library.block.parse(text.replace(/\r\n?/g, "\n"), library, found, tokens);
      // A new definition can make a link of earlier text.
      if (JSON.stringify(found.references) !== JSON.stringify(this.#references)) this.#earlier.clear();
      this.#references = found.references;
      return this.#nest(tokens);
    } catch (error) {
      if (!(error instanceof TooComplex)) throw error;
      return [node("p", { dir: "auto" }, [verbatim(text)])];
    }
  }

  #remember = (key, make) => {
    const nodes = this.#current.get(key) ?? this.#earlier.get(key) ?? make();
    this.#current.set(key, nodes);
    return nodes;
  };

  #nest(tokens) {
    const open = [node("")];
    for (const token of tokens) {
      const parent = open.at(-1);
      if (token.nesting > 0) {
        if (open.push(container(token)) > MAX_DEPTH) throw new TooComplex();
        parent.children.push(open.at(-1));
      } else if (token.nesting < 0) {
        if (open.length > 1) open.pop();
      } else if (token.type === "inline") {
        parent.children = this.#inline(token.content); // It is always its parent's only child.
      } else {
        parent.children.push(this.#leaf(token, open));
      }
    }
    return open[0].children;
  }

  #inline(text) {
    if (text.length > MAX_PARAGRAPH_CHARACTERS) return [verbatim(text)];
    const parse = () => this.#nest(library.parseInline(text, { references: this.#references })[0].children);
    return this.#remember(`inline ${text}`, parse);
  }

  #leaf(token, ancestors) {
    switch (token.type) {
      case "softbreak":
      case "hardbreak":
        return node("br");
      case "hr":
        return node("hr");
      case "code_inline":
        return node("code", {}, [token.content]);
      case "code_block":
      case "fence":
        return this.#codeBlock(token);
      case "image": {
        // Loading it would tell another site what the address holds, so the reader decides.
        const label = `Image: ${token.content || token.attrGet("src")}`;
        return ancestors.some(({ tag }) => tag === "a") ? label : link(token.attrGet("src"), [label]);
      }
      default:
        return token.content;
    }
  }

  #codeBlock({ info, content }) {
    const [language] = info.trim().split(/\s/);
    const code = highlight(content.replace(/\n$/, ""), language.toLowerCase(), this.#remember);
    const copy = node("button", { type: "button", class: "quiet copy-code" }, ["Copy code"]);
    return node("div", { class: "code-block" }, [
      node("div", { class: "code-heading" }, [node("bdi", {}, [language]), copy]),
      node("pre", { class: "code", dir: "ltr", tabindex: "0" }, code),
    ]);
  }
}
