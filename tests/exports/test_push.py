import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import datasets
import pytest
from huggingface_hub import DatasetCard, constants

from tests.samples import legacy_token, write_jsonl


class Hub(BaseHTTPRequestHandler):
    """The calls that huggingface_hub makes to create a dataset and commit small files to it."""

    def do_GET(self):
        self.reply(200, {"id": "me/data", "private": self.server.private})

    def do_POST(self):
        body, server = self.rfile.read(int(self.headers["Content-Length"])), self.server
        url = f"{constants.ENDPOINT}/datasets/me/data"
        if server.status != 200:
            self.reply(server.status, {"error": "no"})
        elif self.path == "/api/repos/create":
            exists, request = server.private is not None, json.loads(body)
            if not exists:
                server.private = bool(
                    request.get("private") or request.get("visibility") == "private"
                )
            self.reply(409 if exists else 200, {"url": url})
        elif self.path == "/api/datasets/me/data/preupload/main":
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            self.reply(200, {"files": [file | mode for file in json.loads(body)["files"]]})
        elif self.path == "/api/datasets/me/data/commit/main":
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    server.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            self.reply(200, {"commitUrl": f"{url}/commit/{'a' * 40}", "commitOid": "a" * 40})
        else:
            self.reply(200 if self.path == "/api/validate-yaml" else 404, {})

    def reply(self, status, content):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), Hub)
    server.files, server.private, server.status = {}, None, 200
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_TOKEN", "test")
    write_jsonl("tokens.jsonl", [legacy_token(), legacy_token("x")])
    yield server
    server.shutdown()
    server.server_close()


PUSH = ["push", "--input-path", "tokens.jsonl", "--hf-repo-id", "me/data"]


def test_the_file_goes_up_with_a_card_that_datasets_can_follow(cli, hub):
    result = cli(*PUSH, "--private", "--example-prompt", "```\n<b>Hi</b>")
    assert result.out.endswith("/datasets/me/data\n"), result.err
    assert (hub.files["tokens.jsonl"], hub.private) == (Path("tokens.jsonl").read_bytes(), True)
    card = DatasetCard(hub.files["README.md"].decode())
    for expected in (
        "# Pivotal tokens",
        "2 rows",
        "Qwen/Qwen3-0.6B",
        "````text\n```\n<b>Hi</b>\n````",
    ):
        assert expected in card.text
    Path("clone").mkdir()
    for name, content in hub.files.items():
        Path("clone", name).write_bytes(content)
    assert len(datasets.load_dataset("clone", split="train", cache_dir="cache")) == 2
    assert cli(*PUSH, "--private").code == 0


def test_export_can_push_and_push_can_skip_the_card(cli, hub):
    cli(*PUSH, "--no-readme")
    assert list(hub.files) == ["tokens.jsonl"]
    flags = ["--input-path", "tokens.jsonl", "--output-path", "out/e.jsonl", "--hf-push"]
    assert cli("export", "--format", "causal_events", *flags, "--hf-repo-id", "me/data").code == 0
    assert b"# Causal reasoning events" in hub.files["README.md"]
    assert "e.jsonl" in hub.files


def test_private_data_never_goes_to_a_public_repository(cli, hub):
    hub.private = False
    assert "exists and is public" in cli(*PUSH, "--private").error
    assert hub.files == {}


def test_failures_name_their_cause(cli, hub):
    hub.status = 401
    assert "hf auth login" in cli(*PUSH).error
    Path("tokens.jsonl").write_text('{"pivot_token": "x"}\n{"cut')
    assert "line 2" in cli(*PUSH).error
    Path("tokens.jsonl").write_text("")
    assert "is empty" in cli(*PUSH).error
