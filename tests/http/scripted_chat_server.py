"""A chat server whose replies a test writes piece by piece, and at its own pace."""

import json
import threading

from tests.browser.prefix_proxy import PrefixProxy, Relay


def event(text, finish_reason="stop"):
    choice = {"delta": {"content": text}, "finish_reason": finish_reason}
    return f"data: {json.dumps({'choices': [choice]})}\n\n"


class Scripted(Relay):
    def forward(self, _path, body):
        self.answer(200, "")
        for piece in self.server.script(json.loads(body)["messages"][-1]["content"]):
            self.wfile.write(piece.encode())


class ScriptedChatServer(PrefixProxy):
    """`script` takes a message, and yields the pieces of the stream. It may wait for `released`."""

    def __init__(self, script):
        super().__init__(upstream=None)
        self.RequestHandlerClass = Scripted
        self.canned = {"/v1/models": (200, '{"data": [{"id": "scripted"}]}'), "/tokenize": (404, "")}
        self.script = script
        self.released = threading.Event()

    def __exit__(self, *fault):
        self.released.set()
        super().__exit__(*fault)
