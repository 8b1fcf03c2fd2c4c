"""Where traces were decided: in a sentence, across traces, and in a notebook."""

import ast
import base64
import json
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

import pts
from pts.reports import headlines, inline, markdown_report
from pts.runners.search.findings import Findings
from pts.store.catalog import open_views
from pts.store.duck import fetch
from pts.store.warehouse import Warehouse
from tests.generated import ROOT
from tests.reports import warehouses
from tests.reports.decided import SLIP, SLIP_HEADLINE
from tests.reports.warehouses import HOSTILE, MARKUP, SCRIPT, SPELT_OUT
from tests.samples import write_jsonl


@pytest.fixture(scope="module")
def rows(known):
    with open_views(Warehouse(known / "warehouse"), ["decided_by"]) as connection:
        yield lambda query: [tuple(row.values()) for row in fetch(connection, query)]


@pytest.fixture(scope="module")
def slip(known):
    return pts.Run.open(warehouse=known / "warehouse").finding(SLIP).trace


def parsed(html):
    return ElementTree.fromstring(re.sub(r"(<img [^>]*)>", r"\1/>", html))


def test_each_way_to_end_has_its_sentence(known):
    traces = [page["trace"] for page in warehouses.data_of(known / "report.html")["traces"]]
    said = {int(trace["trace_id"][-1]): trace["headline"] for trace in traces}
    assert said[3] == SLIP_HEADLINE
    assert said[1].startswith("The answer was won at the token « Then»")
    assert said[2].startswith("The answer was lost where the model stopped, after «Then done»")
    assert "over about the 3 tokens «he has 9»" in said[4] and "no test confirmed it" in said[4]
    assert "was 0.90 at the prompt, and by the fit is at least 90% likely" in said[5]
    assert said[6].endswith("what was found moves against how it ended.")
    assert said[7].endswith("the search is unresolved, so there may be more.")
    assert "the chance of the answer «1» rose from 0.25 to 0.75" in said[8]
    slip = next(trace for trace in traces if trace["headline"] == SLIP_HEADLINE)
    named = headlines._headline(slip | {"outcome": "apology"})
    assert named.startswith("The outcome was decided") and "chance of apology fell" in named


def test_markdown_opens_on_the_same_sentence(slip):
    _, opening, *_ = markdown_report._trace(slip._page)
    assert opening == SLIP_HEADLINE


def test_places_are_measured_from_the_prompts_end(rows):
    query = "select result, share, fifth, sentence_category from decided_places"
    assert rows(f"{query} where run_id in ('a1', 'f2') order by trace_id") == [
        ("won", 0.75, 4, "planning"),
        ("lost", 0.95, 5, "stop"),
        ("lost", 0.45, 3, "computation"),
        ("lost", 0.25, 2, "computation"),
        *[(None,) * 4] * 3,
        ("turned", 0.45, 3, None),
    ]


def test_a_place_has_the_kind_of_the_sentence_that_holds_its_middle():
    on = warehouses.trace(1, ("9", " -", " 8", " = 1", ".", " Wait", ",", " no", ".", "<end>"))
    found = Findings(on, None, None, None, None)
    kinds = [found.sentence_category(*ends) for ends in ((1, 2), (7, 8), (3, 9), (9, 10))]
    assert kinds == ["computation", "self_correction", "self_correction", "stop"]


def test_places_are_counted_by_any_column_and_no_trace_is_dropped(rows):
    query = "select value, bin, won, lost, placed, traces from decided_by where run_id = 'a1' and "
    assert rows(query + "field is null and axis = 'sentence_category' order by all") == [
        (None, "computation", 0, 2, 4, 7),
        (None, "planning", 1, 0, 4, 7),
        (None, "stop", 0, 1, 4, 7),
    ]
    # The third trace has its topic from its question.
    assert rows(query + "field = 'topic' and axis = 'fifth' order by all") == [
        ("sums", "3", 0, 1, 3, 4),
        ("sums", "4", 1, 0, 3, 4),
        ("sums", "5", 0, 1, 3, 4),
        ("words", "2", 0, 1, 1, 2),
        (None, None, 0, 0, 0, 1),
    ]
    assert rows(query + "field = 'a.b/c' and axis = 'fifth' and value = 'x'") == [
        ("x", "2", 0, 1, 1, 2)
    ]


def test_a_stored_runs_trace_shows_its_sentence_colours_and_curve(slip):
    assert (slip.headline, slip.deciding.event_id) == (SLIP_HEADLINE, SLIP)
    shown = parsed(slip._repr_html_())
    assert shown.find("p/b").text == SLIP_HEADLINE
    fills = [re.search("#(..)..(..)", mark.get("style")) for mark in shown.iter("mark")]
    assert [fill[2] > fill[1] for fill in fills] == [True, False]  # blue, then orange
    curve = base64.b64decode(shown.find(".//img").get("src").partition(",")[2]).decode()
    assert "« -» −0.53" in curve


def test_a_notebook_gets_a_models_text_as_text(slip):
    trace = slip._page.trace | dict.fromkeys(("query", "headline"), HOSTILE)
    page = replace(slip._page, trace=trace, tokens=[HOSTILE] * 400, exhibits=[])
    shown = parsed(inline.trace_html(page))
    assert "".join(shown.itertext()).count(f"{SCRIPT}{SPELT_OUT}{MARKUP}") == 402
    assert not [node for node in shown.iter() if node.tag in ("img", "script")]
    assert shown.find(".//summary").text == "275 more tokens"


@pytest.mark.slow
def test_any_run_displays_and_a_wrong_name_is_refused():
    warehouses.store_hostile()
    for run_id in ("a1", "c3", "b2"):
        shown = parsed(pts.Run.open(run_id)._repr_html_())
        assert SCRIPT in "".join(shown.itertext())
        assert all(image.get("src").startswith("data:") for image in shown.iter("img"))
        assert not list(shown.iter("script"))
    assert "Run b2 is failed, so its results are partial" in shown.find("b").text
    with pytest.raises(pts.PtsError, match="has the finding 'lens'"):
        pts.Run.open("a1").finding("lens")
    with pytest.raises(pts.PtsError, match="has 2 traces whose ids start with '000'"):
        pts.Run.open("a1").trace("000")


def test_the_example_notebook_runs(markov_folder, monkeypatch):
    """A toy stands in for the model, with a trace in its own words."""
    lost = {"question": "Go?", "answer": 8, "response": "We think first. Then drop badly. Thus 7"}
    toy = {"model": markov_folder, "traces": write_jsonl("toy.jsonl", [lost])}
    toy |= {"temperature": 1, "top_k": 0, "top_p": 1, "max_new_tokens": 16}
    run = pts.run
    monkeypatch.setattr(pts, "run", lambda **flags: run(**flags | toy), raising=False)
    scope, shown = {}, []
    for cell in json.loads((ROOT / "docs" / "example.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            *statements, last = ast.parse("".join(cell["source"])).body
            exec(compile(ast.Module(statements, []), "cell", "exec"), scope)
            shown.append(eval(ast.unparse(last), scope))
    done, curve, finding, rates, places = shown
    assert Path("trace.jsonl").exists() and curve["prob"].iloc[-1] == pytest.approx(0, abs=0.01)
    assert "The answer was lost at the token « drop»" in done._repr_html_()
    said = f"fell from {rates['before']:.2f} to {rates['after']:.2f}"
    assert said in parsed(finding._repr_html_()).find("p/b").text
    assert list(places["result"]) == ["lost"] and list(places["sentence_category"]) == ["unknown"]
