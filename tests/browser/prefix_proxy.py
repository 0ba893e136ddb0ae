"""A reverse proxy that strips a prefix. It can also stand in for what the tiny models cannot give."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from moesaic_server import HOST

PREFIX = "/some/prefix"
CHAT = "/v1/chat/completions"


class Relay(BaseHTTPRequestHandler):
    def relay(self):
        proxy = self.server
        if not self.path.startswith(PREFIX):
            return self.send_error(404)
        path = self.path.removeprefix(PREFIX) or "/"
        proxy.paths.append(path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if path == CHAT:
            proxy.chats.append(json.loads(body))
            body = json.dumps(proxy.chats[-1] | proxy.added_fields).encode()
        with contextlib.suppress(ConnectionError):  # the browser may hang up at any time
            return self.answer(*proxy.canned[path]) if path in proxy.canned else self.forward(path, body)

    do_GET = do_POST = relay

    def answer(self, status, text):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def forward(self, path, body):
        with contextlib.closing(self.server.upstream.connect()) as connection:
            connection.request(self.command, path, body, dict(self.headers) | {"Content-Length": len(body)})
            response = connection.getresponse()
            self.send_response(response.status)
            for name, value in response.headers.items():
                if name != "Transfer-Encoding":
                    self.send_header(name, value)
            self.end_headers()
            while piece := response.read1():
                self.wfile.write(piece)

    def log_message(self, *_):
        pass


class PrefixProxy(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, upstream):
        super().__init__((HOST, 0), Relay)
        self.upstream = upstream
        self.url = f"http://{HOST}:{self.server_port}{PREFIX}/"
        self.canned = {}  # path to status and text
        self.added_fields = {}  # for each chat request
        self.paths = []  # of the requests so far
        self.chats = []  # their bodies, as the page sent them

    def __enter__(self):
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.05}).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def reply_with(self, *deltas, finish_reason="stop"):
        """Without a `finish_reason`, the stream breaks off."""
        choices = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": finish_reason}]
        events = [json.dumps({"choices": [choice]}, ensure_ascii=False) for choice in choices]
        events += ["[DONE]"] if finish_reason else []
        self.canned[CHAT] = 200, "".join(f"data: {event}\n\n" for event in events)
