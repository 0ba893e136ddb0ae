"""Markdown in replies: what it becomes, what it must never become, and how it grows."""

from textwrap import indent

import pytest
from moesaic_server import wait_until
from selenium.webdriver import Keys

SAMPLE = """# Title

Some **bold**, *slanted*, ~~struck~~ and `a < b` text &amp; a [link][site].
A second line, about main.py and https://example.org/a_b.

3. three
4. four
   - nested 🙂

> quoted

| Name | Size |
|---|--:|
| a | 1 |

```python
def f():
    return "<b>"  # why
```

---

[site]: https://example.org/
"""

HOSTILE = """<script>window.ran = 1</script> <img src=x onerror="window.ran = 1">

<iframe src="page/icon.svg"></iframe><style>* { display: none }</style><a href="https://example.org">raw</a>

[a](javascript:window.ran=1) [b](JaVaScRiPt:window.ran=1) [c](java&#115;cript:window.ran=1)
[e](data:text/html,x) [f](data:image/png;base64,AA) [g](vbscript:x) [h](file:///a) [i](//example.org)
[d](<\tjavascript:1>) [j](health)
[k]() [l][bad] <javascript:window.ran=1> <ftp://example.org> ftp://example.org [m](blob:1)

![picture](URLpixel.png) ![relative](pixel.png) [![inner](URLpixel.png)](mailto:a@example.org)
[quoted](https://example.org/"onclick="window.ran=1 "title\\" onclick=\\"window.ran=1")

```"><img src=x onerror=window.ran=1>
</pre><script>window.ran = 1</script>
```

```constructor
a
```

```__proto__
b
```

```extend
c
```

```html
<script>window.ran = 1</script>
```

[bad]: javascript:window.ran=1
"""

FORMULAS = [
    r"\(x_1 * y_1 * \{z\}\)",
    r"\[y_*a*_ \\[2pt] \, [b](https://example.org)\]",
    r"$$a*b*c \text{ if $x\_1$} &amp;$$",
    r"$a*b*c\,d$",
    "\\[\na\n=\n  b \\\\\n- c\n\n+ d\n# e\n\\]",
    "$$\n    a\n---\n1. b\n> c\n$$",
]

# Runs `body` with `draw(text)`, which shows a text in `box` as a reply's view does.
WITH_VIEW = """const { MarkdownView } = await import('./page/markdown/view.js');
    const viewIn = (element) => {
      const view = new MarkdownView(element);
      return (text) => (view.show(text), view.flush(), element);
    };
    const box = document.querySelector('.welcome').appendChild(document.createElement('div'));
    const draw = viewIn(box);"""


def with_view(page, body, *arguments):
    return page.browser.execute_script(f"return (async () => {{ {WITH_VIEW} {body} }})()", *arguments)


def answer(page, proxy, text):
    proxy.reply_with({"content": text})
    page.ask("**Go**")


def links(page):
    return page.evaluate("[...document.querySelectorAll('.content a')].map((a) => [a.innerText, a.href])")


def test_markdown_becomes_elements(chat, proxy):
    answer(chat, proxy, SAMPLE)
    wanted = {
        "h3": ["Title"],
        "strong": ["bold"],
        "em": ["slanted"],
        "s": ["struck"],
        "code": ["a < b"],
        "ol[start='3'] ul li": ["nested 🙂"],
        "blockquote": ["quoted"],
        "th": ["Name", "Size"],
        "pre": ['def f():\n    return "<b>"  # why'],
        "[data-token=keyword]": ["def", "return"],
        "hr": [""],
    }
    assert {selector: chat.texts(f".content {selector}") for selector in wanted} == wanted
    assert "text & a link.\nA second line" in chat.texts(".content p")[0]
    assert links(chat) == [
        ["link", "https://example.org/"],
        ["https://example.org/a_b"] * 2,
        ["https://example.org/"] * 2,
    ]
    assert chat.find("td + td").value_of_css_property("text-align") == "right"
    assert chat.texts(".user") == ["**Go**"]


def drawn(page, text, selector, what="textContent"):
    body = f"return [...draw(arguments[0]).querySelectorAll(arguments[1])].map((one) => one.{what});"
    return with_view(page, body, text, selector)


def test_formulas_stay_as_written(chat):
    for formula in FORMULAS:
        for text in (
            formula,
            f"So **this**\n{formula}\nholds",
            "1. So\n" + indent(formula, "   ") + "\n2. holds",
            "1. So\n" + formula,
            indent(formula, "> ", lambda _: True),
        ):
            assert drawn(chat, text, ".verbatim", "innerText") == [formula], text
    assert drawn(chat, "So $$a\n- b$$ and \\(c\n+ d\\).", ".verbatim") == ["$$a\n- b$$", "\\(c\n+ d\\)"]


def test_prices_and_code_are_no_formulas(chat):
    for text in (
        "$5 for **a** or $6, and $7-$8",
        "$5 for **a** and `$x` or `$$` or `\\(y\\)`",
        "- Cheap: $$\n- **a**: $$",
        "Cheap: $$\n\n**a**: $$",
        "$$\n\n**a**\n\n```sh\necho $$\n```",
    ):
        assert (drawn(chat, text, "strong"), drawn(chat, text, ".verbatim")) == (["a"], []), text


def test_nothing_that_was_written_vanishes(chat):
    sources = ["[1]: https://a.example/paper", '[1]: https://b.example/ "Again"', "[^n]: https://c.example/"]
    table = "| a | b |\n|---|---|\n"
    for text, selector, what, wanted in [
        ("Sources:\n\n" + "\n".join(sources), "p", "textContent", ["Sources:", *sources]),
        (f"See [1].\n\n> {sources[0]}", "a", "textContent", ["1", "https://a.example/paper"]),
        (r"\(open \\host\share \{a\} \*b", "p", "textContent", [r"\(open \\host\share \{a\} *b"]),
        (table + "| 1 | 2 | 3 | 4 |\n| 5 |", "td", "textContent", ["1", "2 | 3 | 4", "5", ""]),
        (table + r"| \(|x|\) | $P(a|b)$ |", "td", "textContent", [r"\(|x|\)", "$P(a|b)$"]),
        ("[](https://a.example/)", "a", "textContent", ["https://a.example/"]),
        ('[a](https://a.example/ "One") ![b](https://a.example/ "Two")', "a", "title", ["One", "Two"]),
        ("```python title=a.py\nx\n```", "bdi", "textContent", ["python title=a.py"]),
        ("> 1990. a\n> 2004. b\n>       - c\n> 2004. d", "li", "value", [0, 2004, 0, 0]),
    ]:
        assert drawn(chat, text, selector, what) == wanted, text


def test_hostile_markdown_runs_nothing_and_loads_nothing(chat, proxy):
    answer(chat, proxy, HOSTILE.replace("URL", proxy.url))
    assert links(chat) == [
        ["https://example.org", "https://example.org/"],
        ["Image: picture", proxy.url + "pixel.png"],
        [f"Image: inner ({proxy.url}pixel.png)", "mailto:a@example.org"],
        ["quoted", "https://example.org/%22onclick=%22window.ran=1"],
    ]
    assert chat.texts(".content a:not([rel='noopener noreferrer'][target=_blank])") == []
    elements = "[...document.querySelectorAll('.content *')]"
    tags = set(chat.evaluate(f"{elements}.map((element) => element.localName)"))
    assert tags == {"a", "bdi", "br", "button", "div", "p", "pre", "span"}
    attributes = set(chat.evaluate(f"{elements}.flatMap((element) => element.getAttributeNames())"))
    assert attributes == {"class", "data-token", "dir", "href", "rel", "tabindex", "target", "title", "type"}
    assert "[a](javascript:window.ran=1)" in chat.texts(".content")[0]
    assert chat.texts(".content pre")[1:] == ["a", "b", "c", "<script>window.ran = 1</script>"]
    assert chat.evaluate("window.ran") is None
    assert [path for path in proxy.paths if "pixel" in path or path == "/x"] == []


@pytest.mark.parametrize(
    "text",
    [
        "> " * 5000 + "deep",
        "- " * 5000 + "deep",
        "*" * 4000 + "deep" + "*" * 4000,
        "[" * 4000 + "deep" + "](https://example.org)" * 100,
        "![" * 2000 + "deep" + "](https://example.org)" * 200,
        "a" + " " * 200_000 + "deep\nb",
        "|a" * 3000 + "|\n" + "|-" * 3000 + "|\n" + "|b|\n" * 3000 + "\ndeep",
        "```js\n" + "/[" * 100_000 + "deep",
        "\\[ \\( $a\n" * 30_000 + "deep",
    ],
    ids=["quotes", "lists", "emphasis", "links", "images", "spaces", "table", "code", "formulas"],
)
def test_a_text_that_is_built_to_be_costly_stays_small_and_whole(chat, proxy, text):
    answer(chat, proxy, text + "\n\nThe end")
    assert chat.evaluate("['deep', 'The end'].every((words) => transcript.textContent.includes(words))")
    assert chat.evaluate("transcript.querySelectorAll('*').length") < 25_000
    assert chat.texts("#chat-error") == []


@pytest.mark.parametrize(
    "text", [SAMPLE, HOSTILE, "\n\n".join(FORMULAS)], ids=["sample", "hostile", "formulas"]
)
def test_every_stage_of_a_growing_text_equals_that_text_drawn_at_once(chat, text):
    body = """const wrong = [];
        for (let size = 1; size <= arguments[0].length; size++) {
          const start = arguments[0].slice(0, size);
          if (!draw(start).isEqualNode(viewIn(document.createElement('div'))(start))) wrong.push(start);
        }
        return [wrong, box.children.length > 5];"""
    assert with_view(chat, body, text) == [[], True]


@pytest.mark.parametrize(
    ("start", "rest"),
    [
        ("Keep this **and", " more**\n\nNext"),
        ("- Keep this\n- b", "\n\n- c"),
        ("```python\nx = 'Keep this' + y", "z\nprint(x)\n```"),
        ("| a |\n|---|\n| Keep this", " too |\n| b |"),
    ],
)
def test_a_selection_survives_as_the_text_grows(chat, start, rest):
    body = """const [start, rest] = arguments;
        draw(start);
        const texts = document.createTreeWalker(box, NodeFilter.SHOW_TEXT);
        while (!texts.nextNode().data.includes('Keep this'));
        const [node, offset] = [texts.currentNode, texts.currentNode.data.indexOf('Keep this')];
        getSelection().setBaseAndExtent(node, offset, node, offset + 'Keep this'.length);
        for (let size = 1; size <= rest.length; size++) draw(start + rest.slice(0, size));
        return String(getSelection());"""
    assert with_view(chat, body, start, rest) == "Keep this"


def test_growth_touches_only_the_end(chat):
    body = """draw(arguments[0]);
        const observer = new MutationObserver(() => {});
        observer.observe(box, { subtree: true, childList: true, characterData: true, attributes: true });
        draw(arguments[0] + ' word');
        return observer.takeRecords().map(({ type, target }) => [type, target.data]);"""
    assert with_view(chat, body, SAMPLE * 100 + "\nLast") == [["characterData", "Last word"]]


def test_selecting_text_stops_the_page_from_following(page, proxy):
    proxy.added_fields = {"ignore_eos": True, "seed": 1}
    page.resize(400, 500)
    page.open(proxy.url)
    page.send("Tell me a story about Lily.")
    wait_until(lambda: page.evaluate("scroller.scrollTop") > 100)
    select = """return new Promise((done) => {
        document.addEventListener('selectionchange', () => done([scroller.scrollTop, scroller.scrollHeight]));
        getSelection().selectAllChildren(document.querySelector('.user'));
    })"""
    top, height = page.browser.execute_script(select)
    wait_until(lambda: page.evaluate("scroller.scrollHeight") > height + 200)
    assert page.evaluate("scroller.scrollTop") == top


def test_wide_code_and_tables_scroll_by_themselves_and_by_keyboard(chat, proxy):
    chat.resize(320, 640)
    answer(
        chat, proxy, f"```{'w' * 300}\n{'w' * 300}\n```\n\n{'|column' * 20}|\n{'|-' * 20}|\n\n`{'w' * 300}`"
    )
    assert chat.evaluate("scroller.scrollWidth <= scroller.clientWidth")
    for selector in ".content pre", ".content table":
        element = chat.find(selector)
        element.send_keys(Keys.ARROW_RIGHT)
        wait_until(lambda element=element: element.get_property("scrollLeft") > 0)
