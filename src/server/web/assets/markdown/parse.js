// Turns Markdown into a tree, by markdown-it's tokens. The library's HTML is never used, and no tag or
// attribute name comes from the text.

import { highlight } from "./highlight.js";
import { keepWhatWasWritten } from "./rules.js";
import { node } from "./tree.js";

// A short text can describe a huge table or a very deep nest. Past these limits it is shown as it is.
const MAX_DEPTH = 40;
const MAX_BLOCK_TOKENS = 200_000;
// Parsing one paragraph can take quadratic time, so a longer one is shown as it is.
const MAX_PARAGRAPH_CHARACTERS = 10_000;

const isSafeLink = (address) => /^(https?:\/\/|mailto:)/i.test(address);

const library = markdownit({ html: false, breaks: true, linkify: true }).use(keepWhatWasWritten);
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

function link(address, title, children = []) {
  const hint = title ? { title } : {};
  if (!isSafeLink(address)) return node("span", hint, children);
  return node("a", { href: address, target: "_blank", rel: "noopener noreferrer", ...hint }, children);
}

/** Returns the node for a token that opens one. Its children are still to come. */
function container(token) {
  switch (token.type) {
    case "link_open":
      return link(token.attrGet("href"), token.attrGet("title"));
    case "heading_open": // The page itself has the first two levels.
      return node(`h${Math.min(Number(token.tag[1]) + 2, 6)}`, { dir: "auto" });
    case "paragraph_open":
    case "bullet_list_open":
      return node(token.tag, { dir: "auto" });
    case "ordered_list_open":
      return node("ol", { dir: "auto", start: String(token.attrGet("start") ?? 1) });
    case "list_item_open":
      return node("li", token.attrGet("value") ? { value: token.attrGet("value") } : {});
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
        if (parent.tag === "a" && parent.children.every((child) => child === "")) {
          parent.children = [parent.attributes.href];
        }
        if (open.length > 1) open.pop();
      } else if (token.type === "inline" || token.type === "definition") {
        parent.children = this.#inline(token); // It is always its parent's only child.
      } else {
        parent.children.push(this.#leaf(token, open));
      }
    }
    return open[0].children;
  }

  #inline({ type, content }) {
    if (content.length > MAX_PARAGRAPH_CHARACTERS) return [verbatim(content)];
    // A definition's own label would turn into a link, and lose its brackets.
    const references = type === "definition" ? {} : this.#references;
    const parse = () => this.#nest(library.parseInline(content, { references })[0].children);
    return this.#remember(`${type} ${content}`, parse);
  }

  #leaf(token, ancestors) {
    switch (token.type) {
      case "softbreak":
      case "hardbreak":
        return node("br");
      case "hr":
        return node("hr");
      case "formula":
        return verbatim(token.content);
      case "code_inline":
        return node("code", {}, [token.content]);
      case "code_block":
      case "fence":
        return this.#codeBlock(token);
      case "image": {
        // Loading it would tell another site what the address holds, so the reader decides.
        const [address, title] = [token.attrGet("src"), token.attrGet("title")];
        if (!ancestors.some(({ tag }) => tag === "a")) return link(address, title, [`Image: ${token.content || address}`]);
        return ["Image:", token.content, title, `(${address})`].filter(Boolean).join(" ");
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
      node("div", { class: "code-heading" }, [node("bdi", {}, [info.trim()]), copy]),
      node("pre", { class: "code", dir: "ltr", tabindex: "0" }, code),
    ]);
  }
}
