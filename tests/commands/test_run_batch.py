"""`moesaic run-batch`."""

import http.server
import json
import os
import pty
import re
import signal
import subprocess
import threading
import urllib.request

import pytest
from moesaic_server import BINARY, CHECKPOINTS, PATIENCE, Server, environment, run, wait_until

MODEL = CHECKPOINTS / "qwen3-moe-w8a8-dynamic"
FLAGS = ["--model", MODEL, "--served-model-name", "tiny", "--threads", 1, "--kv-cache-memory-bytes", "16M"]
USER = [{"role": "user", "content": "你是谁？"}]
BODIES = {
    "/v1/chat/completions": {"messages": USER, "max_tokens": 12},
    "/v1/completions": {"prompt": "Once upon", "max_tokens": 5},
    "/v1/responses": {"input": USER, "max_output_tokens": 12, "store": False},
    "/v1/messages": {"messages": USER, "max_tokens": 12},
}


def line(custom_id, url="/v1/completions", **fields):
    body = {"model": "tiny", "seed": 1} | BODIES.get(url, {}) | fields
    return json.dumps(
        {"custom_id": custom_id, "method": "POST", "url": url, "body": body}, ensure_ascii=False
    )


def rows_of(text):
    return [json.loads(row) for row in text.split("\n")[:-1]]


def batch(folder, content, *flags):
    """Returns the finished process and the output's rows, or None if there is no output."""
    source, target = folder / "in.jsonl", folder / "out.jsonl"
    source.write_bytes(content.encode() if isinstance(content, str) else content)
    done = run("run-batch", "-i", source, "-o", target, *FLAGS, *flags)
    return done, rows_of(target.read_text(encoding="utf-8")) if target.exists() else None


def texts(rows):
    return [(row["custom_id"], row["response"]["body"]["choices"][0]["text"]) for row in rows]


def test_each_row_has_the_reply_that_a_server_gives(tmp_path):
    lines = [line(url, url) for url in BODIES]
    done, rows = batch(tmp_path, "\n".join(lines))
    assert (done.returncode, done.stdout) == (0, "")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", "out.jsonl"]

    def text(reply):
        return re.sub(r'"(id|created|created_at|cache\w+|input_tokens)": [^,}]+', "", json.dumps(reply))

    with Server(MODEL, "--served-model-name", "tiny") as server:
        for request, row in zip(map(json.loads, lines), rows, strict=True):
            assert (row["custom_id"], row["error"], row["response"]["status_code"]) == (
                request["url"],
                None,
                200,
            )
            assert text(row["response"]["body"]) == text(server.call(request["url"], request["body"]))


def test_a_bad_line_becomes_an_error_row_and_the_rest_go_on(tmp_path):
    cases = [
        ('{"custom_id": "cut', None, 400, "invalid JSON"),
        ("[1]", None, 400, "must be a JSON object"),
        ('{"url": "/v1/completions"}', None, 400, "`custom_id` is required"),
        ('{"custom_id": 7, "url": "/v1/completions"}', 7, 400, "`body` is required"),
        (line("a").replace("POST", "GET"), "a", 400, "`method` must be"),
        (line("b", "/v1/embeddings"), "b", 400, '`url` is "/v1/embeddings"'),
        (line("c", "/reset_prefix_cache"), "c", 400, "`url` is"),
        (line("d", stream=True), "d", 400, "`body.stream` must be false"),
        (line("e", model="gpt-4o"), "e", 404, "This server has `tiny`"),
        (line("f", "/v1/messages", top_p=2), "f", 400, "`top_p` must be"),
        (line("g", prompt="a " * 9000), "g", 400, "maximum context length"),
        (line("h", guided_regex="("), "h", 400, "guided_regex"),
        (line("i", "/v1/responses", background=True, store=True), "i", 400, "`background` needs"),
        (line("j", prompt="CAFE"), "j", 400, "not UTF-8"),
    ]
    content = "\n".join([line("first"), "", *(case[0] for case in cases), line("last")])
    done, (first, *bad, last) = batch(tmp_path, content.encode().replace(b"CAFE", "café".encode("cp1252")))
    assert done.returncode == 0
    assert f"{len(cases)} of them errors" in done.stderr
    assert texts([first])[0][1] == texts([last])[0][1] != ""
    for number, (row, (_, custom_id, status, words)) in enumerate(zip(bad, cases, strict=True), start=3):
        assert (row["custom_id"], row["response"]["status_code"]) == (custom_id, status)
        assert row["error"]["message"] == f"line {number}: {row['response']['body']['error']['message']}"
        assert words in row["error"]["message"]


CLEAN = f"{line('一', prompt='你好')}\n{line('二')}\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", " \t\n\n\ufeff").encode(),
        CLEAN.replace('"/v1/', '"/').replace("POST", "post").strip().encode(),
    ],
    ids=["notepad", "old-mac", "powershell", "joined", "azure"],
)
def test_files_are_read_as_people_save_them(tmp_path, content):
    assert texts(batch(tmp_path, content)[1]) == texts(batch(tmp_path, CLEAN)[1])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (f"[\n{line('a')},\n{line('b')}\n]", "one JSON array"),
        (json.dumps(json.loads(line("a")), indent=2), "converts indented JSON"),
        ("custom_id,prompt\na,Hello\n", "no line is a JSON object"),
    ],
)
def test_a_file_of_another_kind_is_named_and_the_old_output_stays(tmp_path, content, words):
    (tmp_path / "out.jsonl").write_text('"old"\n')
    done, rows = batch(tmp_path, content)
    assert (done.returncode, rows) == (1, ["old"])
    assert "in.jsonl: " in done.stderr
    assert words in done.stderr


def test_faults_of_the_command_line_come_before_the_model_loads(tmp_path):
    source = tmp_path / "in.jsonl"
    source.write_text(CLEAN)
    (tmp_path / "taken.partial").write_text("my notes\n")
    for target, words in [
        (source, "are the same file"),
        (tmp_path, "is a folder"),
        (tmp_path / "absent" / "out.jsonl", "No such file"),
        (tmp_path / "taken", "holds something else"),
        (tmp_path / "out.jsonl", "no-such-model"),
    ]:
        done = run("run-batch", "-i", source, "-o", target, "--model", "/no-such-model")
        assert (done.returncode, words in done.stderr) == (1, True), done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "in.jsonl": CLEAN,
        "taken.partial": "my notes\n",
    }
    assert run("run-batch", "-i", source, *FLAGS).returncode == 2


def start_endless(folder, lines, *flags, stderr=subprocess.PIPE):
    """Starts a batch whose last line does not end within a test, and waits for the others' results."""
    (folder / "in.jsonl").write_text(
        "\n".join([*lines, line("endless", max_tokens=150_000, ignore_eos=True)])
    )
    arguments = [
        "-i",
        "in.jsonl",
        "-o",
        "out.jsonl",
        *FLAGS,
        "--kv-cache-memory-bytes",
        "1G",
        "--max-model-len",
        "200k",
        *flags,
    ]
    process = subprocess.Popen(
        [BINARY, "run-batch", *map(str, arguments)],
        cwd=folder,
        stderr=stderr,
        text=True,
        env=environment(VLLM_ALLOW_LONG_MAX_MODEL_LEN="1"),
    )
    journal = folder / "out.jsonl.partial"
    wait_until(
        lambda: (
            process.poll() is not None or (journal.exists() and journal.read_text().count("\n") > len(lines))
        )
    )
    return process, journal


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_resumes_and_loses_nothing(tmp_path, how):
    sample = line("twin", seed=None, temperature=2, max_tokens=30)
    lines = [line("a"), sample, sample, line("wrong", top_p=2), line("edited")]
    process, journal = start_endless(tmp_path, lines)
    assert "another run is writing" in batch(tmp_path, CLEAN)[0].stderr
    process.send_signal(how)
    log = process.communicate(timeout=PATIENCE)[1]
    assert how == signal.SIGKILL or (process.returncode, "4 of 6 results are kept" in log) == (1, True)
    assert not (tmp_path / "out.jsonl").exists()
    assert journal.stat().st_mode & 0o077 == 0
    kept = [json.loads(record[34:]) for record in journal.read_text().split("\n") if record.startswith("+")]
    with journal.open("a") as torn:
        torn.write("+0123456789abcdef0123456789abcdef {")

    mended = "\n".join([line("new"), sample, line("a"), sample, line("wrong"), line("edited", max_tokens=1)])
    refused, _ = batch(tmp_path, mended, "--override-generation-config", '{"top_k": 3}')
    assert (refused.returncode, "another --override-generation-config" in refused.stderr) == (1, True)
    done, rows = batch(tmp_path, mended, "--max-inflight", 1)
    assert "has 3 of the 6 results" in done.stderr
    assert [row["custom_id"] for row in rows] == ["new", "twin", "a", "twin", "wrong", "edited"]
    assert [row in kept for row in rows] == [False, True, True, True, False, False]
    assert rows[1] != rows[3]
    assert [row["error"] for row in rows] == [None] * 6
    assert not journal.exists()


def test_a_terminal_gets_a_bar_and_the_port_serves_only_metrics(tmp_path):
    screen, terminal = pty.openpty()
    process, _ = start_endless(tmp_path, [line("a")], "--enable-metrics", "--port", 0, stderr=terminal)
    os.close(terminal)
    try:
        shown = ""
        while "50% of 2 requests" not in shown:
            shown += os.read(screen, 4096).decode()
        assert "[##########.........." in shown
        (url,) = re.findall(r"Serving metrics on (\S+)/metrics", shown)
        with urllib.request.urlopen(f"{url}/metrics") as reply:
            assert re.search(r'request_success_total{.*"length".*} 1\n', reply.read().decode())
        with pytest.raises(urllib.error.HTTPError, match="404"):
            urllib.request.urlopen(f"{url}/v1/models")
    finally:
        process.terminate()
        assert process.wait(PATIENCE) == 1
        os.close(screen)


def test_pipes(tmp_path):
    done = run("run-batch", "-i", "-", "-o", "-", "--output-tmp-dir", tmp_path, *FLAGS, stdin=CLEAN)
    assert not list(tmp_path.iterdir())
    assert texts(rows_of(done.stdout)) == texts(batch(tmp_path, CLEAN)[1])


def test_the_output_keeps_its_link_and_its_permissions(tmp_path):
    real = tmp_path / "real.jsonl"
    real.touch(mode=0o600)
    (tmp_path / "out.jsonl").symlink_to(real)
    batch(tmp_path, CLEAN)
    assert (len(rows_of(real.read_text())), real.stat().st_mode & 0o777) == (2, 0o600)


def test_urls_and_an_upload_that_fails_once(tmp_path):
    uploads = []

    class Bucket(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def answer(self, status, body=b""):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            self.answer(200, CLEAN.encode())

        def do_PUT(self):
            uploads.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.answer(403 if len(uploads) == 1 else 200)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as bucket:
        threading.Thread(target=bucket.serve_forever, daemon=True).start()
        url = f"http://me:SECRET@127.0.0.1:{bucket.server_port}"
        runs = [
            run(
                "run-batch",
                "-i",
                f"{url}/in",
                "-o",
                f"{url}/out?sig=SECRET{n}",
                "--output-tmp-dir",
                tmp_path,
                *FLAGS,
            )
            for n in range(2)
        ]
        bucket.shutdown()
    assert [done.returncode for done in runs] == [1, 0]
    assert "status 403; the results are kept" in runs[0].stderr
    assert "SECRET" not in runs[0].stderr + runs[1].stderr
    assert uploads[0] == uploads[1]
    assert not list(tmp_path.iterdir())
    assert texts(rows_of(uploads[1])) == texts(batch(tmp_path, CLEAN)[1])
