"""`pts show`, `pts plot`, Markdown reports and `pts publish`."""

import json
import re
import struct
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from hypothesis import given
from markdown_it import MarkdownIt

import pts
from pts.reports import markdown_report
from pts.text import cell_text
from tests.reports import warehouses
from tests.reports.warehouses import MARKUP, SCRIPT, SPELT_OUT
from tests.samples import loop_event, texts

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def test_show_marks_the_trace_and_loses_none_of_its_text(cli):
    warehouses.store_hostile()
    out = cli("show", "a1", "--top", 1).out
    assert f"\n⟦😀 So«{SCRIPT}»[2].⟧[1]\n«{SPELT_OUT}»[3]{MARKUP} end.\n" in out
    assert "P(success) 0.25 ▃▃▃███████ 1.00" in out
    assert "[2] +0.75 [+0.31, +0.92]  0.25 → 1.00" in out and "[3] -0.20  0.60 → 0.40" in out
    assert "Other?" not in out and "Other?" in cli("show", "a1", "--trace", "0002").out


@pytest.mark.parametrize("run", ["a1", "b2", "c3"])
def test_show_prints_escapes_and_markup_as_text(cli, monkeypatch, run):
    warehouses.store_hostile()
    plain = cli("show", run).out
    assert SCRIPT + SPELT_OUT + MARKUP in plain
    assert plain.replace("\n", "").isprintable()
    monkeypatch.delenv("NO_COLOR", raising=False)
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLORTERM": "truecolor"}.items():
        monkeypatch.setenv(name, value)
    coloured = cli("show", run).out
    assert re.sub(r"\x1b\[[\d;]+m", "", coloured) == plain
    fills = re.findall(r"48;2;(\d+);\d+;(\d+)m«", coloured)
    assert [int(blue) > int(red) for red, blue in fills] == {
        "a1": [True, False, True],
        "b2": [False],
        "c3": [],
    }[run]


def test_show_prints_what_each_kind_of_run_found(cli, sql):
    warehouses.copy_every_kind()
    signs = {
        **{"search": "P(success)", "enrich": "linked from", "audit": "ruled_out"},
        **{"intervene": "random edits", "sample": "diversity", "baseline": "invalid"},
    }
    runs = {row["kind"]: row["run_id"] for row in sql("from runs order by run_number desc")}
    for kind, sign in signs.items():
        assert sign in cli("show", runs[kind]).out, kind


def test_the_terminal_and_the_figure_round_a_rate_alike(cli):
    rights = {1: 0, 2: 1, 3: 73, 4: 199, 5: 200}
    rows = [f"e{n},1,{t},{'FT'[n < right]},,T" for t, right in rights.items() for n in range(200)]
    header = "example_id,task_depth,loop,prediction,intermediate_target,final_target"
    Path("trajectories.csv").write_text("\n".join([header, *rows]))
    cli("import", "trajectories.csv")
    assert re.search(r" 200 +0 +1 +37 +99 +100\n", cli("show").out)
    cli("plot", "--output", "heatmap.svg")
    words = [node.text for node in ElementTree.parse("heatmap.svg").iter() if node.text]
    assert "0 1 37 99 100" in " ".join(words)


def test_no_line_crosses_loops_that_have_no_readout(cli):
    loops = [
        loop_event(pts.ReadoutEvent, f"r{n}", loop_index=n, task_depth=1, final_margin=-n)
        for n in (1, 2, 5, 6)
    ]
    warehouses.store_run("a1", loops, kind="sweep")
    cli("plot", "--figure", "margins", "--output", "margins.svg")
    assert Path("margins.svg").read_text(encoding="utf-8").count('"line mark"') == 2


@pytest.mark.slow
def test_plot_saves_each_format_with_labels_as_text(cli):
    warehouses.store_hostile()
    names = cli("plot", "a1", "--format", "svg").out.split()
    assert [Path(name).stem for name in names] == [
        *("curve-a1-0001", "metatokens-a1-0001-jlens_cosine", "metatokens-a1-0001-logit_lens"),
        *("pivots-a1", "anchors-a1", "categories-a1"),
    ]
    assert cli("plot", "b2", "--output", "one.SVG", "--figure", "window").out == "one.SVG\n"
    nodes = list(ElementTree.parse("figures/pivots-a1.svg").iter())
    assert not [node for node in nodes if node.tag.endswith(("img", "script"))]
    assert any("«</script><img" in (node.text or "") for node in nodes)
    assert "FAILED, so partial" in Path("one.SVG").read_text(encoding="utf-8")
    for name, opening in (("a.png", b"\x89PNG"), ("b/c.pdf", b"%PDF")):
        assert "heatmap-c3, the first of 4 figures" in cli("plot", "c3", "--output", name).err
        assert Path(name).read_bytes().startswith(opening)
    assert "it has heatmap, repair, survival, margins" in cli("plot", "--figure", "curve").error
    assert ".png, .svg or .pdf" in cli("plot", "--output", "a.jpg").error
    assert "leave --format out" in cli("plot", "--output", "a.png", "--format", "pdf").error


def test_markdown_has_its_figures_beside_it_and_no_markup_of_a_models(cli):
    warehouses.store_hostile()
    assert cli("report", "--output", "lab notes/my (1).md").code == 0
    written = Path("lab notes/my (1).md").read_text(encoding="utf-8")
    html = MARKDOWN.render(written)
    sources = re.findall(r'<img src="(.*?)"', html)
    assert sorted(Path("lab notes", unquote(s)) for s in sources) == sorted(Path().rglob("*.png"))
    assert len(sources) == html.count("<img") == 12 <= html.count('<code class="language-sql">')
    assert "<script" not in html and "</script" not in html and "<a " not in html
    assert "&lt;/script&gt;&lt;img src=x onerror=alert(1)&gt;" in html
    assert written.replace("\n", "").isprintable()


@given(texts, texts)
def test_any_text_stays_in_its_markdown_cell(first, second):
    text = f"{first}*_|`\\|<b>&amp;{second}"
    tokens = MARKDOWN.parse(markdown_report._table([{"a": text, "b": 1}], ["a", "b"]))
    cells = [[(c.type, c.content) for c in t.children] for t in tokens if t.type == "inline"]
    assert cells[2:] == [[("text", cell_text(text))], [("text", "1")]]


def offline_records(folder):
    """Read a .wandb file: LevelDB's log format, after a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pending = next(folder.glob("*.wandb")).read_bytes(), 7, b""
    while at < len(data):
        if -at % 32768 < 7:
            at += -at % 32768
        _, size, kind = struct.unpack_from("<IHB", data, at)
        pending, at = pending + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


@pytest.fixture
def _offline(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("DATA", "CACHE", "CONFIG"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))


@pytest.mark.usefixtures("_offline")
def test_publish_sends_metrics_tables_and_provenance_and_no_other_file(cli):
    warehouses.store_hostile()
    Path("model.safetensors").write_bytes(b"weights")
    folder = Path(cli("publish", "a1", "--offline", "--project", "lab").out.strip())
    records = list(offline_records(folder))
    run = next(record.run for record in records if record.HasField("run"))
    config = {item.key: json.loads(item.value_json) for item in run.config.update}
    assert (run.project, config["run_id"], config["settings"]["num_samples"]) == ("lab", "a1", 4)
    metrics = {
        item.key or "/".join(item.nested_key): json.loads(item.value_json)
        for record in records
        for item in record.history.item
    }
    assert metrics["events/pivotal_token"] == 3
    assert metrics["emitted_summary/pivotal_token/mean_abs_prob_delta"] == pytest.approx(0.4)
    assert metrics["latent_summary/jlens_cosine/3/max_readout_cosine"] == 0.3
    sent = [file for file in (folder / "files").rglob("*") if file.is_file()]
    entries = [entry.path for record in records for entry in record.artifact.manifest.contents]
    assert sent and all(str(name).endswith(".table.json") for name in sent + entries)
    table = json.loads(next(folder.rglob("findings*.json")).read_bytes())
    assert [row[0] for row in table["data"]] == ["up", "sentence", "other", "down"]


@pytest.mark.usefixtures("_offline")
def test_publish_refuses_an_unfinished_run_and_a_mode_that_sends_nothing(cli, monkeypatch):
    warehouses.store_hostile()
    assert "run b2 is failed" in cli("publish", "b2").error
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert "nothing would be sent" in cli("publish").error
    assert not Path("wandb").exists()
