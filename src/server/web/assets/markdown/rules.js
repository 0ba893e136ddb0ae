// Changes markdown-it's rules where plain Markdown would drop or garble what a model wrote.

// Each pattern stops at the next opening mark, so a text full of those takes linear time. None holds a backtick,
// so a stray mark cannot swallow code.
const PARENTHESES = /\\\((?:[^\\`]|\\[^()`])*\\\)/;
const BRACKETS = /\\\[(?:[^\\`]|\\[^[\]`])*\\\]/;
const TWO_DOLLARS = /\$\$[^`]+?\$\$/;
// This is Pandoc's rule, by which "$5 or $6" is no formula.
const ONE_DOLLAR = /\$(?![\s$])(?:[^$\\`\n]|\\.)*(?:[^\s$\\`]|\\.)\$(?!\d)/;
// Outside a formula, these are far more often LaTeX or a path than Markdown's escapes.
const KEPT_ESCAPE = /\\[()[\]{}\\]/;
const ESCAPE_OR_CODE = /\\.|`[^`]*`/;

const anyOf = (flags, ...patterns) => new RegExp(patterns.map(({ source }) => source).join("|"), flags);

const FORMULA = anyOf("y", PARENTHESES, BRACKETS, TWO_DOLLARS, ONE_DOLLAR);
const AS_WRITTEN = anyOf("y", FORMULA, KEPT_ESCAPE);
const OPENING_MARKS = anyOf("g", ESCAPE_OR_CODE, /\$\$/);
const BARS = anyOf("g", ESCAPE_OR_CODE, /\|/);
const BARS_OUTSIDE_FORMULAS = anyOf("g", FORMULA, BARS);

function matchAt(pattern, text, position) {
  pattern.lastIndex = position;
  return pattern.exec(text);
}

const lineStart = (state, line) => state.bMarks[line] + state.tShift[line];
const lineText = (state, line) => state.src.slice(lineStart(state, line), state.eMarks[line]);

/** Adds the lines from `start` to the parser's position as a paragraph, whose content has this token type. */
function pushParagraph(state, start, type) {
  state.push("paragraph_open", "p", 1);
  state.push(type, "", 0).content = state.getLines(start, state.line, state.blkIndent, false).trim();
  state.push("paragraph_close", "p", -1);
}

function inlineFormula(state, silent) {
  const text = matchAt(AS_WRITTEN, state.src, state.pos)?.[0];
  if (!text || state.pos + text.length > state.posMax) return false;
  if (!silent) state.push("formula", "", 0).content = text;
  state.pos += text.length;
  return true;
}

/** Returns the last line of the formulas that open on line `start`, or on a line where one of those closes. */
function lastLineOfFormulas(state, start, end) {
  const indent = Math.min(state.blkIndent, state.sCount[start]);
  let [line, position] = [start, lineStart(state, start)];
  for (;;) {
    const mark = matchAt(OPENING_MARKS, state.src.slice(position, state.eMarks[line]), 0);
    if (!mark) return line;
    const opening = position + mark.index;
    position = opening + (matchAt(FORMULA, state.src, opening) ?? mark)[0].length;
    // A mark within a sentence may be a price, so only one that starts its line reaches past a blank line.
    const [first, passesBlankLines] = [line, opening === lineStart(state, line)];
    while (state.eMarks[line] < position) {
      if (++line >= end || (state.isEmpty(line) ? !passesBlankLines : state.sCount[line] < indent)) return first;
    }
  }
}

/** Makes one paragraph of a formula's lines, which may look like lists or headings. */
function formulaLines(state, start, end, silent) {
  const last = lastLineOfFormulas(state, start, end);
  if (last === start) return false;
  if (silent) return true;
  state.line = last + 1;
  pushParagraph(state, start, "inline");
  return true;
}

/** Shows a link's definition, which may be a source that no link uses. */
const showingDefinition = (reference) => (state, start, end, silent) => {
  if (!reference(state, start, end, silent)) return false;
  if (!silent) pushParagraph(state, start, "definition");
  return true;
};

function splitRow(row, bars) {
  const cuts = [...row.matchAll(bars)].filter(([text]) => text === "|").map(({ index }) => index);
  const cells = [-1, ...cuts].map((cut, index) => row.slice(cut + 1, cuts[index]));
  return cells.slice(cells[0] === "" ? 1 : 0, cells.at(-1) === "" ? -1 : undefined);
}

/** Mends a row with more cells than the heading. A formula's bars do not count, and the last cell takes the rest. */
const keepingSurplusCells = (table) => (state, start, end, silent) => {
  const known = state.tokens.length;
  if (!table(state, start, end, silent)) return false;
  const rows = [];
  for (let index = known; index < state.tokens.length; index++) {
    if (state.tokens[index].type === "tr_open") rows.push([]);
    if (state.tokens[index].type === "inline") rows.at(-1).push(state.tokens[index]);
  }
  rows.slice(1).forEach((cells, index) => {
    const row = lineText(state, start + 2 + index).trim();
    if (splitRow(row, BARS).length <= cells.length) return;
    const texts = splitRow(row, BARS_OUTSIDE_FORMULAS);
    texts.push(texts.splice(cells.length - 1).join("|"));
    cells.forEach((cell, column) => (cell.content = texts[column]?.trim() ?? ""));
  });
  return true;
};

/** Gives an item the number that was written, unless it repeats the one before, as in "1. 1. 1.". */
const keepingNumbers = (list) => (state, start, end, silent) => {
  const known = state.tokens.length;
  if (!list(state, start, end, silent)) return false;
  let previous = null;
  for (let index = known; index < state.tokens.length; index++) {
    const token = state.tokens[index];
    if (token.type !== "list_item_open" || token.level !== state.level + 1) continue;
    const number = Number.parseInt(lineText(state, token.map[0]), 10);
    if (previous !== null && number !== previous && number >= 0) token.attrSet("value", String(number));
    previous = number;
  }
  return true;
};

/** This is a plugin for markdown-it. It adds tokens of the types "formula" and "definition". */
export function keepWhatWasWritten({ block, inline }) {
  const original = (name) => markdownit("zero").enable(name).block.ruler.getRules("")[0];
  // Replacing a rule resets the list of blocks that it may interrupt.
  block.ruler.at("reference", showingDefinition(original("reference")));
  block.ruler.at("table", keepingSurplusCells(original("table")), { alt: ["paragraph", "reference"] });
  block.ruler.at("list", keepingNumbers(original("list")), { alt: ["paragraph", "reference", "blockquote"] });
  block.ruler.before("lheading", "formula_lines", formulaLines, { alt: ["paragraph"] });
  inline.ruler.before("escape", "formula", inlineFormula);
}
