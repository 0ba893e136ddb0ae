"""Chat in the page: reasoning, tools, stopping, failures and the keyboard."""

import json

import pytest
from moesaic_server import CHECKPOINTS, HOST, Server, wait_until
from page_driver import LAN_NAME
from prefix_proxy import CHAT
from selenium.webdriver import Keys

WHO = "你是谁？"
ANSWER = "我是一个会讲故事的小模型。🙂"
PARIS = "What is the weather in Paris?"
LARGE_LOAD = 200, json.dumps({"layers": [[1] * 256] * 61})
MARKUP = '<img src="x" onerror="window.ran = 1"><script>window.ran = 1</script>&amp;'


def call(index, name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"tool_calls": [{"index": index, "id": f"call-{index}", "type": "function", "function": function}]}


def roles(request):
    return [message["role"] for message in request["messages"]]


def test_reasoning_is_folded_until_asked_for(chat):
    chat.ask(WHO)
    assert (chat.texts(".user"), chat.texts(".content"), chat.texts(".reasoning")) == ([WHO], [ANSWER], [])
    chat.find("summary").send_keys(Keys.ENTER)
    assert chat.texts(".reasoning") == ["用户问我是谁。"]


def test_later_turns_carry_the_earlier_ones_until_a_new_chat(chat, proxy):
    chat.ask(WHO)
    chat.configure(system="Be brief.", thinking="Off")
    chat.ask("Again")
    request = proxy.chats[-1]
    assert roles(request) == ["system", "user", "assistant", "user"]
    assert [message["content"].strip() for message in request["messages"]] == [
        "Be brief.",
        WHO,
        ANSWER,
        "Again",
    ]
    assert (request["temperature"], request["max_tokens"]) == (0, 120)
    assert request["chat_template_kwargs"]["enable_thinking"] is False
    chat.find("#new-chat").click()
    chat.ask(WHO)
    assert (roles(proxy.chats[-1]), chat.texts(".user")) == (["system", "user"], [WHO])


def test_a_tool_call_is_shown_and_answered(chat, proxy):
    chat.configure(example_tools=True)
    chat.ask(PARIS)
    assert chat.texts(".call .name") == ["get_weather"]
    assert json.loads(chat.texts(".arguments")[0]) == {"city": "Paris"}
    chat.press("Sunny", Keys.ENTER)
    chat.wait_for(".reply + .reply .note", "token")
    _, asking, result = proxy.chats[-1]["messages"]
    assert result == {"role": "tool", "tool_call_id": asking["tool_calls"][0]["id"], "content": "Sunny"}
    assert not chat.find(".call textarea").is_enabled()


def test_results_for_several_calls_survive_a_failure(chat, proxy):
    proxy.reply_with(call(0, "first", "{}"), call(1, "second", "{}"), finish_reason="tool_calls")
    chat.ask("Call both")
    proxy.canned[CHAT] = 502, "<html>a gateway's own page</html>"
    chat.press("one", Keys.TAB, "two", Keys.ENTER)
    chat.wait_for("#chat-error", "Bad Gateway (HTTP 502)")
    del proxy.canned[CHAT]
    chat.find(".calls button").click()
    chat.wait_for(".reply + .reply .note", "token")
    results = [(m["tool_call_id"], m["content"]) for m in proxy.chats[-1]["messages"][2:]]
    assert (results, chat.texts("#chat-error")) == ([("call-0", "one"), ("call-1", "two")], [])


@pytest.mark.parametrize(("arguments", "finish_reason"), [("{}", "tool_calls"), ('{"ci', "length")])
def test_a_call_that_is_unanswered_or_cut_off_stays_out_of_the_history(chat, proxy, arguments, finish_reason):
    proxy.reply_with(call(0, "get_weather", arguments), finish_reason=finish_reason)
    chat.ask(PARIS)
    assert len(chat.texts(".calls button")) == (finish_reason == "tool_calls")
    del proxy.canned[CHAT]
    chat.ask("Never mind")
    assert proxy.chats[-1]["messages"][1] == {"role": "assistant", "content": ""}
    assert chat.texts("#chat-error") == []


def contents(request):
    return [message["content"].strip() for message in request["messages"]]


def test_retry_replaces_the_last_reply_once_a_new_one_begins(chat, proxy):
    for text in "One", "Two":
        proxy.reply_with({"content": f"{text}!"})
        chat.ask(text)
    assert chat.texts(".retry") == ["Retry"]
    proxy.canned[CHAT] = 503, ""
    chat.click(".retry")
    chat.wait_for("#chat-error", "503")
    assert (chat.texts(".user, .content"), chat.draft()) == (["One", "One!", "Two", "Two!"], "")
    proxy.reply_with({"content": "Better"})
    chat.click(".retry")
    chat.wait_for(".content", "Better")
    chat.wait_for("#send")
    assert proxy.chats[1] == proxy.chats[2] == proxy.chats[3]
    chat.ask("Three")
    assert (
        contents(proxy.chats[-1])
        == chat.texts(".user, .content")[:-1]
        == ["One", "One!", "Two", "Better", "Three"]
    )


def test_retry_sends_a_tools_result_again(chat, proxy):
    proxy.reply_with(call(0, "first", "{}"), finish_reason="tool_calls")
    chat.ask("Call it")
    for act, text in (lambda: chat.press("Sunny", Keys.ENTER), "Warm"), (lambda: chat.click(".retry"), "Hot"):
        proxy.reply_with({"content": text})
        act()
        chat.wait_for(".reply:not([aria-busy]) .content", text)
    assert (proxy.chats[2], chat.texts(".content")) == (proxy.chats[1], ["Hot"])


def test_an_edit_replaces_what_follows_and_loses_nothing_if_it_fails(chat, proxy):
    proxy.reply_with({"content": "Yes"})
    for text in "One", "Two", "Three":
        chat.ask(text)
    chat.click(".edit", 1)
    chat.press(" too", Keys.ESCAPE)
    assert (chat.texts(".user"), chat.evaluate("document.activeElement.innerText")) == (
        ["One", "Two", "Three"],
        "Edit",
    )

    proxy.canned[CHAT] = 503, ""
    chat.press(Keys.ENTER, " again", Keys.ENTER)
    chat.wait_for("#chat-error", "503")
    assert (chat.texts(".user"), chat.evaluate("document.activeElement.value")) == (
        ["One", "Three"],
        "Two again",
    )

    proxy.reply_with({"content": "No"})
    chat.press(Keys.ENTER)
    chat.wait_for(".reply:not([aria-busy]) .content", "No")
    assert contents(proxy.chats[-1]) == ["One", "Yes", "Two again"]
    assert chat.texts(".user, .content") == ["One", "Yes", "Two again", "No"]
    assert chat.evaluate("transcript.children.length") == 4


@pytest.mark.parametrize("host", [HOST, LAN_NAME])
def test_copying_a_message_a_reply_and_its_code(page, proxy, host):
    code = "if a < b:\n\tprint('北京')"
    reply = f"**Run** this:\n\n```python\n{code}\n```"
    proxy.reply_with({"content": reply})
    page.open(proxy.url.replace(HOST, host))
    assert page.evaluate("'clipboard' in navigator") == (host == HOST)
    page.ask(f"*{host}*")
    for button, text in (".sent .copy", f"*{host}*"), (".reply .copy", reply), (".copy-code", code):
        page.find(button).send_keys(Keys.ENTER)
        page.wait_for(f"{button}:focus", "Copied")
        page.find("#message").send_keys(Keys.CONTROL, "a", "v")
        assert page.draft() == text
    page.wait_for(".copy-code", "Copy code")


def test_tools_that_are_not_json_are_not_sent(chat, proxy):
    chat.configure(tools="[{")
    assert "not a JSON list" in chat.find("[name=tools]").get_property("validationMessage")
    chat.press(Keys.ESCAPE)
    chat.send(WHO)
    assert (chat.find("#settings").is_displayed(), chat.draft(), proxy.chats) == (True, WHO, [])


@pytest.mark.parametrize("how", ["button", "escape", "new chat"])
def test_stopping_cancels_the_request(page, proxy, qwen, how):
    proxy.added_fields = {"ignore_eos": True, "temperature": 0}
    page.open(proxy.url)
    page.send(WHO)
    page.wait_for(".content", ANSWER)
    assert qwen.call("/load")["running"] == 1
    assert (page.find(".edit").is_enabled(), page.texts(".retry")) == (False, [])
    if how == "escape":
        page.press(Keys.ESCAPE)
    else:
        page.find("#stop" if how == "button" else "#new-chat").click()
    page.wait_for("#send")
    qwen.wait_until_idle()
    assert page.texts(".reply .note") == ([] if how == "new chat" else ["Stopped"])
    assert page.texts("#chat-error") == []
    assert page.evaluate("document.activeElement.id") == "message"


def test_a_refused_message_is_handed_back(page, qwen):
    page.open(qwen.url)
    page.configure(max_tokens=200_000)
    page.ask(WHO)
    page.wait_for("#chat-error", "maximum context length is 100000 tokens")
    assert (page.texts("article"), page.draft()) == ([], WHO)


def test_a_stream_that_breaks_off_keeps_its_text(chat, proxy):
    proxy.reply_with({"content": "Once"}, {"content": " upon"}, finish_reason=None)
    chat.ask(WHO)
    assert chat.texts(".content, .reply .note") == ["Once upon", "Incomplete"]
    chat.wait_for("#chat-error", "connection was lost")


def test_a_long_reply_is_followed_unless_the_reader_scrolls_up(page, proxy):
    def position():
        return page.evaluate("[scroller.scrollTop, scroller.scrollHeight]")

    proxy.added_fields = {"ignore_eos": True, "seed": 1}
    page.resize(400, 500)
    page.open(proxy.url)
    page.send("Tell me a story about Lily.")
    wait_until(lambda: position()[0] > 500)
    page.evaluate("scroller.scrollTo(0, 100)")
    height = position()[1]
    wait_until(lambda: position()[1] > height + 200)
    assert position()[0] == 100


def test_markup_stays_text(page, proxy):
    proxy.reply_with(
        {"reasoning": MARKUP}, {"content": MARKUP}, call(0, MARKUP, MARKUP), finish_reason="tool_calls"
    )
    page.open(proxy.url)
    page.ask(MARKUP)
    page.find("summary").click()
    proxy.canned[CHAT] = 400, json.dumps({"error": {"message": MARKUP}})
    page.find(".calls button").click()
    page.wait_for("#chat-error", MARKUP)
    assert page.texts(".user, .name, .arguments") == [MARKUP] * 3
    assert page.texts(".reasoning, .content") == [MARKUP.replace("&amp;", "&")] * 2  # as Markdown reads it
    assert page.evaluate("[document.querySelector('main :is(img, script)'), window.ran]") == [None, None]


def test_a_models_name_stays_text(page):
    with Server(CHECKPOINTS / "qwen3-moe-bf16", "--served-model-name", MARKUP + '"} 7') as server:
        page.open(server.url)
        page.wait_for("#requests", "0 running, 0 waiting")
        assert page.texts("#model") == [MARKUP + '"} 7']


def test_the_browser_refuses_to_parse_text_as_html(page, qwen):
    page.open(qwen.url)
    attempt = "try { document.body.innerHTML = '<b>bold</b>' } catch (error) { return error.name }"
    assert page.browser.execute_script(attempt) == "TypeError"
    wait_until(lambda: "TrustedHTML" in str(page.browser.get_log("browser")))


def test_enter_belongs_to_the_input_method_while_it_composes(chat, proxy):
    def command(name, **arguments):
        chat.browser.execute_cdp_cmd(f"Input.{name}", arguments)

    chat.find("#message").click()
    command("imeSetComposition", text="nishishui", selectionStart=9, selectionEnd=9)
    command("dispatchKeyEvent", type="rawKeyDown", key="Enter", windowsVirtualKeyCode=13)
    command("insertText", text=WHO)
    # Safari's order: the key follows the end of the composition.
    command("dispatchKeyEvent", type="rawKeyDown", key="Enter", windowsVirtualKeyCode=229)
    assert (chat.draft(), chat.texts(".user")) == (WHO, [])
    chat.press(Keys.ENTER)
    chat.wait_for(".content", ANSWER)


def test_the_keyboard_reaches_every_control(page, proxy):
    proxy.canned["/v1/expert_load"] = LARGE_LOAD
    page.open(proxy.url)
    page.press(Keys.ENTER, "one")
    page.press(Keys.ENTER, holding=Keys.SHIFT)
    page.press("two")
    assert (page.draft(), page.texts(".user")) == ("one\ntwo", [])
    page.wait_for("#heat-map")
    stops = []
    for _ in range(5):
        page.press(Keys.TAB)
        stops.append(page.evaluate("document.activeElement.id"))
    assert stops == ["open-settings", "new-chat", "send", "routing-period", "heat-map"]


def test_nothing_overflows_a_narrow_screen(chat, proxy):
    word = "w" * 300
    proxy.canned["/v1/expert_load"] = LARGE_LOAD
    proxy.reply_with({"content": word}, call(0, word, word), finish_reason="tool_calls")
    chat.resize(320, 640)
    chat.ask(word)
    chat.wait_for("#heat-map")
    too_wide = """[...document.querySelectorAll('body *')]
        .filter((element) => element.getBoundingClientRect().right > innerWidth)
        .map((element) => element.outerHTML.slice(0, 80))"""
    assert chat.evaluate(too_wide) == []
    assert chat.evaluate("send.getBoundingClientRect().bottom < innerHeight")
