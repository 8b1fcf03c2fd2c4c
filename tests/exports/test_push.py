import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import datasets
import pytest
from huggingface_hub import DatasetCard, constants

import pts
from tests.samples import legacy_token, write_jsonl


def head_of(server):
    return hashlib.sha1(repr(server.files).encode()).hexdigest()


class Hub(BaseHTTPRequestHandler):
    """The calls that huggingface_hub makes to create a dataset and commit small files to it."""

    def do_GET(self):
        server = self.server
        if "/resolve/" not in self.path:
            return self.reply(200, {"id": "me/data", "private": server.private})
        content = server.files.get(self.path.rpartition("/")[2])
        self.send_response(server.read_status or (404 if content is None else 200))
        self.send_header("X-Repo-Commit", head_of(server))
        if content is None:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        self.wfile.write(content or b"")

    def do_POST(self):
        body, server = self.rfile.read(int(self.headers["Content-Length"])), self.server
        url = f"{constants.ENDPOINT}/datasets/me/data"
        if server.status != 200:
            self.reply(server.status, {"error": "no"})
        elif self.path == "/api/repos/create":
            exists, request = server.private is not None, json.loads(body)
            if not exists:
                server.private = request.get("visibility", server.default) == "private"
            self.reply(409 if exists else 200, {"url": url})
        elif self.path == "/api/datasets/me/data/preupload/main":
            server.files |= server.written_meanwhile
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            self.reply(200, {"files": [file | mode for file in json.loads(body)["files"]]})
        elif self.path == "/api/datasets/me/data/commit/main":
            header, *lines = map(json.loads, body.splitlines())
            if header["value"].get("parentCommit") not in (None, head_of(server)):
                return self.reply(412, {"error": "A commit has happened since"})
            for line in lines:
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
    server.default, server.read_status, server.written_meanwhile = "public", None, {}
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


def test_both_splits_go_up_with_a_card_that_says_how_to_train(cli, hub):
    write_jsonl("many.jsonl", [legacy_token(query=f"Q{n}") for n in range(20)])
    flags = ["--input-path", "many.jsonl", "--output-path", "k.jsonl", "--test-share", 0.5]
    assert (
        cli("export", "--format", "kto", *flags, "--hf-push", "--hf-repo-id", "me/data").code == 0
    )
    assert "pts.trl_trainer(KTOTrainer" in hub.files["README.md"].decode()
    Path("clone").mkdir()
    for name, content in hub.files.items():
        Path("clone", name).write_bytes(content)
    splits = datasets.load_dataset("clone", cache_dir="cache")
    assert len(splits["train"]) + len(splits["test"]) == 20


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


@pytest.fixture(params=["push", "export", "python"])
def upload(request, cli, caplog):
    """Upload tokens.jsonl in each way that there is, and return what was said."""

    def run():
        if request.param == "python":
            exporter = pts.EventExporter(pts.EventStorage("tokens.jsonl"))
            hub = {"hf_push": True, "hf_repo_id": "me/data", "private": False}
            exporter.export_pivotal_tokens("out/tokens.jsonl", **hub)
            return caplog.text
        export = ["export", *PUSH[1:], "--hf-push", "--format", "pivotal_tokens"]
        result = (
            cli(*PUSH) if request.param == "push" else cli(*export, "--output", "o/tokens.jsonl")
        )
        assert result.code == 0, result.err
        return result.err

    return run


@pytest.mark.parametrize("default", ["private", "public"])
def test_a_new_repository_gets_its_owners_default_visibility(hub, upload, default):
    hub.default = default
    upload()
    assert hub.private == (default == "private")


def test_only_an_unedited_card_is_replaced(hub, upload):
    hub.private = False
    upload()
    write_jsonl("tokens.jsonl", [legacy_token(label) for label in "abc"])
    assert "Kept" not in upload()
    card = hub.files["README.md"]
    assert b"3 rows" in card
    licensed = card.replace(b"---\n", b"---\nlicense: mit\n", 1)
    for own in (b"# Mine \xff\n", card + b"Cite us.\n", licensed):
        hub.files = {"README.md": own}
        assert "Kept the README.md" in upload()
        assert (hub.files["README.md"], hub.files["tokens.jsonl"].count(b"\n")) == (own, 3)


@pytest.mark.parametrize("has_card", [False, True])
def test_a_readme_written_during_the_push_survives(cli, hub, has_card):
    cli(*PUSH, *[] if has_card else ["--no-readme"])
    hub.written_meanwhile = {"README.md": b"# Mine\n"}
    assert "push again" in cli(*PUSH).error
    assert hub.files["README.md"] == b"# Mine\n"


def test_a_readme_that_cannot_be_read_is_not_taken_for_absent(cli, hub):
    hub.private, hub.files, hub.read_status = True, {"README.md": b"# Mine\n"}, 403
    assert "cannot push" in cli(*PUSH).error
    Path("tokens.jsonl").rename("README.md")
    assert "rename it" in cli("push", "--input-path", "README.md", *PUSH[3:]).error
    assert hub.files == {"README.md": b"# Mine\n"}


def test_failures_name_their_cause(cli, hub):
    hub.status = 401
    assert "hf auth login" in cli(*PUSH).error
    Path("tokens.jsonl").write_text('{"pivot_token": "x"}\n{"cut')
    assert "line 2" in cli(*PUSH).error
    Path("tokens.jsonl").write_text("")
    assert "is empty" in cli(*PUSH).error
