"""A Hugging Face or ModelScope hub on 127.0.0.1 with one model, which can be told to misbehave."""

import hashlib
import json
import ssl
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

MODEL = "example/tiny-moe"
CHECKPOINT = Path(__file__).parents[1] / "checkpoints" / "qwen3-moe-bf16"
WEIGHTS = "model.safetensors"
TEMPLATES = "additional_chat_templates"
TOOL_TEMPLATE = f"{TEMPLATES}/tool_use.jinja"
PAGE_SIZE = 3


def is_large(name: str) -> bool:
    return name.endswith((".safetensors", ".bin"))


def blob_name(name: str, content: bytes) -> str:
    return hashlib.sha256(content).hexdigest() if is_large(name) else git_blob_id(content)


def git_blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    cut_after: int | None = None  # closes the connection after this many bytes of the body
    pause: tuple[int, float] | None = None  # after this many bytes, stays silent for this many seconds


@dataclass
class Request:
    path: str
    range: str | None
    authorization: str | None
    cookie: str | None
    arrived: float = field(default_factory=time.monotonic)


Fault = Callable[[Reply], Reply]


class Server(ThreadingHTTPServer):
    """Answers GET requests with `answer`, and records them."""

    request_queue_size = 64

    def __init__(self, answer: Callable[[Request], Reply], tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.answer = answer
        self.requests: list[Request] = []
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_GET(self) -> None:
        request = Request(
            self.path, self.headers["Range"], self.headers["Authorization"], self.headers["Cookie"]
        )
        self.server.requests.append(request)
        reply = self.server.answer(request)
        self.send_response_only(reply.status)
        usual = {"Content-Length": str(len(reply.body)), "Date": self.date_time_string()}
        for name, value in (usual | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        body = reply.body[: reply.cut_after]
        pause_at, seconds = reply.pause or (0, 0)
        self.close_connection = reply.cut_after is not None
        try:
            self.wfile.write(body[:pause_at])
            self.server.closing.wait(seconds)
            self.wfile.write(body[pause_at:])
        except ConnectionError:
            self.close_connection = True

    def log_message(self, format: str, *args: object) -> None:
        pass


class MockHub:
    """Like the real hub, it lists files in pages and redirects to a second server for the large ones."""

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self.files = {path.name: path.read_bytes() for path in sorted(CHECKPOINT.iterdir())}
        self.commit = "c0" * 20
        self.revisions = {"main"}
        self.refusal: Reply | None = None  # the answer to everything, while set
        self.listed_as: dict[str, dict[str, object]] = {}  # overrides fields of a file's entry
        self.faults: dict[str, list[Fault]] = defaultdict(list)  # each spoils one reply for that file
        self.first_replies: list[Reply] = []  # each answers one request to the API, whatever it asks
        self.subfolders = {TEMPLATES}  # these have listings of their own
        self.resumes = True
        self.token: str | None = None  # The repository is private while this is set.
        self.api = Server(self._answer, tls)
        self.storage = Server(lambda request: self._content(unquote(request.path[1:]), request), tls)

    def close(self) -> None:
        self.api.close()
        self.storage.close()

    def fetched(self) -> list[str]:
        return [unquote(r.path.split("/", 5)[5]) for r in self.api.requests if "/resolve/" in r.path]

    def weight_ranges(self) -> list[str | None]:
        return [request.range for request in self.storage.requests if request.path == f"/{WEIGHTS}"]

    def _answer(self, request: Request) -> Reply:
        if self.token and request.authorization != f"Bearer {self.token}":
            return Reply(401)
        return self.first_replies.pop(0) if self.first_replies else self.refusal or self._answer_api(request)

    def _answer_api(self, request: Request) -> Reply:
        url = urlsplit(request.path)
        folder, _, leaf = url.path.rpartition("/")
        if folder == f"/api/models/{MODEL}/revision":
            if unquote(leaf) not in {*self.revisions, self.commit}:
                return Reply(404, headers={"X-Error-Code": "RevisionNotFound"})
            return Reply(body=json.dumps({"id": MODEL, "sha": self.commit}).encode())
        tree, files = f"/api/models/{MODEL}/tree/{self.commit}", f"/{MODEL}/resolve/{self.commit}/"
        if url.path.startswith(tree):
            entries = self._entries(unquote(url.path.removeprefix(tree).removeprefix("/")))
            if not entries:
                return Reply(404, headers={"X-Error-Code": "EntryNotFound"})
            return self._page(entries, int(parse_qs(url.query).get("cursor", ["0"])[0]), url.path)
        if (name := unquote(url.path.removeprefix(files))) in self.files:
            if is_large(name):
                return Reply(302, b"Found.", {"Location": f"{self.storage.url}/{quote(name)}"})
            return self._content(name, request)
        return Reply(404, headers={"X-Error-Code": "RepoNotFound"})

    def _page(self, entries: list[dict[str, object]], start: int, path: str) -> Reply:
        end = start + PAGE_SIZE
        link = {"Link": f'<{self.api.url}{path}?cursor={end}>; rel="next"'} if end < len(entries) else {}
        return Reply(body=json.dumps(entries[start:end]).encode(), headers=link)

    def _entries(self, folder: str) -> list[dict[str, object]]:
        """A path outside the known subfolders is listed at the top, as on a careless hub."""
        parents = {name: name.rpartition("/")[0] for name in self.files}
        homes = {name: parent if parent in self.subfolders else "" for name, parent in parents.items()}
        subfolders = [] if folder else sorted({"onnx", *homes.values()} - {""})
        files = [self._entry(name, content) for name, content in self.files.items() if homes[name] == folder]
        return [*map(self._folder_entry, subfolders), *files]

    def _folder_entry(self, name: str) -> dict[str, object]:
        return {"type": "directory", "path": name, "oid": "0" * 40, "size": 0}

    def _entry(self, name: str, content: bytes) -> dict[str, object]:
        entry = {"type": "file", "path": name, "size": len(content), "oid": git_blob_id(content)}
        if is_large(name):
            entry["lfs"] = {"oid": blob_name(name, content), "size": len(content)}
        return entry | self.listed_as.get(name, {})

    def _content(self, name: str, request: Request) -> Reply:
        content = self.files[name]
        reply = Reply(body=content)
        if request.range and self.resumes:
            first, last = request.range.removeprefix("bytes=").split("-")
            start, end = int(first), min(int(last or len(content)) + 1, len(content))
            reply = Reply(
                206, content[start:end], {"Content-Range": f"bytes {start}-{end - 1}/{len(content)}"}
            )
        return self.faults[name].pop(0)(reply) if self.faults[name] else reply


class MockModelScope(MockHub):
    """The two routes that the modelscope client downloads by."""

    def __init__(self) -> None:
        super().__init__()
        self.revisions = {"master"}

    def fetched(self) -> list[str]:
        return [
            name for r in self.api.requests for name in parse_qs(urlsplit(r.path).query).get("FilePath", [])
        ]

    def _answer_api(self, request: Request) -> Reply:
        url = urlsplit(request.path)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        repository = f"/api/v1/models/{MODEL}/repo"
        if query.get("Revision") in self.revisions and url.path == f"{repository}/files":
            entries = self._entries(query.get("Root", ""))
            return Reply(body=json.dumps({"Code": 200, "Data": {"Files": entries}}).encode())
        if query.get("Revision") in self.revisions and url.path == repository:
            name = query["FilePath"]
            if is_large(name):
                return Reply(302, b"Found.", {"Location": f"{self.storage.url}/{quote(name)}"})
            return self._content(name, request)
        return Reply(404)

    def _folder_entry(self, name: str) -> dict[str, object]:
        return {"Type": "tree", "Path": name, "Sha256": "", "Size": 0}

    def _entry(self, name: str, content: bytes) -> dict[str, object]:
        entry = {
            "Type": "blob",
            "Path": name,
            "Size": len(content),
            "Sha256": hashlib.sha256(content).hexdigest(),
        }
        return entry | self.listed_as.get(name, {})
