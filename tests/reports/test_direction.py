"""A finding whose estimate goes against the direction that its search confirmed."""

from pathlib import Path

import pytest

import pts
from pts.cli.latent import _strongest
from pts.reports import markdown_report
from pts.reports.colours import colour_at
from pts.reports.contents import open_contents
from pts.runners.search.estimates import Effect, Estimate
from pts.runners.search.fixed_batches import Batches
from pts.schema.records import Decision, SuccessCurve
from pts.store.warehouse import Warehouse
from tests.reports.browser import chromium, opened, settled
from tests.reports.warehouses import PROMPT_LENGTH, pivot, placed, store_run, trace
from tests.samples import anchor, latent, read_jsonl

# By label: the confirmed sign, and the estimate's two rates.
FINDINGS = {
    " helps": (1, 0.45, 0.4),
    " hurts": (-1, 0.1, 0.9),
    " level": (-1, 0.5, 0.5),
    " sound": (1, 0.25, 0.5),
}
CONTRADICTED = {" helps", " hurts", " level", "sentence"}


def store_with_estimated_directions():
    """The direction is in `decisions` alone, and the events have their estimate's."""
    on = trace(1, tuple(FINDINGS))
    span = {"token_start": PROMPT_LENGTH, "token_end": PROMPT_LENGTH + 4, "position": 0}
    events = [(1, anchor("sentence", 0.8, 0.2, tags=["negative"], **placed(on, 0), **span))]
    for index, (label, (sign, before, after)) in enumerate(FINDINGS.items()):
        tags = ["token_pts", "positive" if after > before else "negative"]
        interval = {"delta_low": after - before - 0.2, "delta_high": after - before + 0.1}
        events.append((sign, pivot(on, index, label.strip(), before, after, tags=tags, **interval)))
    test = {"pairs": 25, "successes_with": 23, "successes_without": 8, "e_value": 99}
    decisions = [
        Decision(
            run_id="a1",
            trace_id=on.trace_id,
            granularity=event.granularity,
            token_start=event.position,
            token_end=event.position + 1,
            sign=sign,
            verdict="confirmed",
            event_id=event.event_id,
            before_prefix_id=None,
            after_prefix_id=None,
            **test,
        )
        for sign, event in events
    ]
    before = [
        latent(f"before {name}", score, position=-2, metadata={"source_event_id": name})
        for name, score in (("hurts", 0.9), ("sound", 0.2))
    ]
    before[1].token_id = 7
    curve = dict.fromkeys(("probs", "lows", "highs"), (0.5,) * 5)
    curve |= dict.fromkeys(("samples", "successes"), (1,) * 5)
    fitted = SuccessCurve(run_id="a1", trace_id=on.trace_id, **curve)
    store_run("a1", [on, fitted, *(event for _, event in events), *decisions, *before])


@pytest.fixture
def stored():
    store_with_estimated_directions()


def test_a_search_stores_the_direction_that_it_confirmed(cli, sql, markov_flags, monkeypatch):
    def reversed_effect(*arguments):
        return Effect(*arguments[2:4], Estimate(20, 50), Estimate(17 + 6 * (drops(arguments)), 50))

    def drops(arguments):
        _, on, start, end = arguments[:4]
        return any(word in on.text_between(start, end) for word in ("drop", "7"))

    monkeypatch.setattr(Batches, "effect", reversed_effect)
    out = cli("run", *markov_flags, "--max-examples", 1).out
    rows = sql("select distinct label, is_positive, tags[-1] as tag from stored.pivotal_token")
    assert {"label": " carry", "is_positive": True, "tag": "positive"} in rows
    assert {"label": " drop", "is_positive": False, "tag": "negative"} in rows
    assert "«" not in out


def test_sql_and_python_read_the_confirmed_direction_and_agree(stored, sql):
    rows = sql("from pivotal_tokens union all by name from thought_anchors")
    assert {row["label"] for row in rows if row["is_positive"]} == {" helps", " sound", "sentence"}
    assert {row["label"] for row in rows if row["is_contradicted"]} == CONTRADICTED
    assert all((row["tags"][-1] == "positive") == row["is_positive"] for row in rows)
    pts.EventStorage("warehouse").save("all.jsonl")
    for storage in map(pts.EventStorage, ("warehouse", "all.jsonl")):
        for row in rows:
            event = storage.get(row["event_id"])
            for name in ("is_positive", "tags", "is_contradicted", "effect_size", "prob_delta"):
                assert getattr(event, name) == row[name]
        assert [event.label for event in storage.most_important()] == [" sound"]
        assert len(storage.filter(granularity="token", min_prob_delta=0.2)) == 1
        assert len(storage.filter(is_positive=True)) == 3
        summary = storage.summary()
        assert (summary["positive_events"], summary["max_abs_prob_delta"]) == (3, 0.25)
    (tokens,) = sql("from emitted_summary where event_type = 'pivotal_token'")
    assert [tokens[f"{n}_events"] for n in ("positive", "negative", "contradicted")] == [2, 2, 3]
    assert tokens["max_abs_prob_delta"] == 0.25
    query = "select label from filter_events(min_prob_delta := 0.2) where visibility = 'emitted'"
    assert sql(query) == [{"label": " sound"}]


@pytest.mark.parametrize("form", ["causal_events", "pivotal_tokens", "thought_anchors", "steering"])
def test_no_export_holds_a_contradicted_finding(stored, cli, form):
    flags = ["--format", form, "--min-prob-delta", 0, "--output-path", "o.jsonl"]
    if form == "steering":
        pts.EventStorage("warehouse").filter({"is_contradicted": True}).save("e.jsonl")
        flags += ["--input-path", "e.jsonl"]
    assert "because its estimate contradicts its confirmed direction" in cli("export", *flags).err
    records = read_jsonl("o.jsonl") if Path("o.jsonl").exists() else []
    assert not CONTRADICTED & {value for r in records for value in r.values() if type(value) is str}
    assert len(records) == {"causal_events": 3, "pivotal_tokens": 1}.get(form, 0)


def test_interventions_start_before_a_finding_that_stands(stored):
    assert _strongest(Warehouse(), None, 1) == ["before sound"]


def test_reports_rank_and_colour_by_what_was_confirmed(stored, cli):
    assert "confirmed to raise the chance, which this estimate contradicts" in cli("show").out
    with open_contents(Warehouse()) as contents:
        blocks = list(markdown_report._blocks(contents, (), []))
    assert any('| " hurts" | hurts, contradicted | 0.1 | 0.9 |' in str(block) for block in blocks)
    exhibits = {block.name: block.rows for block in blocks if not isinstance(block, str)}
    assert [row["label"] for row in exhibits["pivots"]] == [" sound"] and "anchors" not in exhibits
    cli("report")
    with chromium() as browser, opened(browser, "report.html") as page:
        assert "▲ +0.25" in page.inner_text("button.entry")
        assert page.inner_text("[data-focus=helps] sup") == "▲"
        blue = tuple(bytes.fromhex(colour_at("pivotal_token", 0.15)[1:]))
        assert f"rgb{blue}" in page.get_attribute("[data-focus=helps]", "style")
        page.click("[data-focus=hurts]")
        assert "confirmed to lower" in page.inner_text("#finding")
        page.select_option("#filter-sign", "-1")
        marks = settled(page).locator(".generated button").all()
        assert [mark.get_attribute("data-focus") for mark in marks] == ["hurts", "level"]
