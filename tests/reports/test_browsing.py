"""Moving through the explorer, on a warehouse whose answers are known."""

import re

import pytest
from playwright.sync_api import expect

from tests.reports.browser import opened, settled
from tests.reports.decided import LONG, LONG_SLIP, SLIP, SLIP_HEADLINE

IN_SIGHT = """(node) => {
    const [own, box] = [node, node.closest(".generated")].map((n) => n.getBoundingClientRect());
    return box.top <= own.top && own.bottom <= box.bottom;
}"""


@pytest.fixture(scope="module")
def shared_page(browser, known):
    with opened(browser, known / "report.html", address="#runs") as page:
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.set_default_timeout(10_000)
        yield page


@pytest.fixture
def at(shared_page):
    """Paste an address into the open page."""

    def paste(address):
        go = "(to) => new Promise((done) => { onhashchange = done; location.hash = to; })"
        for place in ("nowhere", address):
            shared_page.evaluate(go, place)
        return settled(shared_page)

    return paste


@pytest.fixture
def resize(shared_page):
    """Change the width of a page that has a chart, and wait until that is drawn again."""

    def to(width):
        drawn = shared_page.query_selector(".chart svg")
        shared_page.set_viewport_size({"width": width, "height": 800})
        shared_page.wait_for_function("(old) => !old.isConnected", arg=drawn)
        return settled(shared_page)

    yield to
    settled(shared_page)
    to(1366)


def panel(page):
    return page.locator("#finding .facts .chip")


def listed(page):
    return [text.split()[-1] for text in page.locator(".entry .chip").all_inner_texts()]


def data_of(page, name):
    figure = page.locator(f"[data-exhibit={name}]")
    if not figure.locator("table").is_visible():
        figure.get_by_text("Data", exact=True).click()
    figure.locator("table").wait_for()
    columns = figure.locator("th").all_text_contents()
    rows = figure.locator("tbody tr").all()
    return [dict(zip(columns, row.locator("td").all_inner_texts(), strict=True)) for row in rows]


def test_a_run_opens_on_a_sentence_about_where_an_answer_was_lost(at):
    page = at("traces/a1")
    assert page.inner_text(".headline") == SLIP_HEADLINE
    assert page.url.endswith(f"#traces/a1/trace_0003/{SLIP}")
    assert panel(page).inner_text() == "▼ −0.53" and "0.62" in page.inner_text("#finding")


def test_a_copied_address_has_the_filters_and_the_finding(at):
    page = at("traces/a1/0001")
    expect(panel(page)).to_have_text("▲ +0.75")
    page.select_option("#filter-sign", "-1")
    page.fill("#least-thought_anchor", "0.5")
    page.reload()
    expect(panel(page)).to_have_text("▼ −0.80")
    assert page.input_value("#filter-sign") == "-1"
    assert page.input_value("#least-thought_anchor") == "0.5"
    assert page.locator(".generated button").count() == 1


def test_back_retraces_each_finding_and_each_search(at):
    page = at("traces/a1/0003")
    page.click("[data-focus=token_evt_52bb0000]")
    page.locator("#filter-search").press_sequentially("n 4?")
    expect(page.locator("h2.question")).to_have_text("Question 4?")
    page.go_back()
    expect(panel(page)).to_have_text("▲ +0.75")
    assert page.input_value("#filter-search") == "" and "trace_0003" in page.url
    page.go_back()
    expect(panel(page)).to_have_text("▼ −0.53")


def test_nothing_stands_in_for_what_an_address_names(at):
    page = at("traces/a1/0003/52b?search=question+4&sign=-1")
    assert (page.inner_text("h2.question"), panel(page).inner_text()) == ("Question 3?", "▲ +0.75")
    assert "which the filters leave out" in page.inner_text(".written")
    assert panel(at("traces/a1/0003/token_evt_51")).inner_text() == "▼ −0.53"
    assert "5 names no single finding" in at("traces/a1/0003/5").inner_text(".written")
    assert panel(page).count() == 0
    assert at("traces?category=none").input_value("#filter-category") == "none"


def test_the_list_shows_what_opens_and_is_ordered_by_it(at):
    page = at("traces?run=a1")
    assert listed(page) == ["−0.53", "−0.40", "−0.90", "+0.75", "−0.30"]
    for entry in page.locator(".entry:has(.chip)").all():
        entry.click()
        assert panel(page).inner_text() == entry.locator(".chip").inner_text()
    page.select_option("#filter-sign", "-1")
    assert listed(page) == ["−0.53", "−0.40", "−0.90", "−0.80", "−0.30"]
    page.select_option("#filter-sign", "1")
    page.fill("#least-pivotal_token", "0.5")
    assert page.locator(".entry .question").all_inner_texts() == ["Question 3?", "Question 1?"]
    at("traces/a1/0001").click(".sentence [data-at='4']")
    expect(panel(page)).to_have_text("▼ −0.80")


def test_loops_say_that_they_pool_depths_and_offer_each(at):
    page = at("looped/c6")
    for name in ("repair", "survival"):
        assert "pools the task depths" in page.inner_text(f"[data-exhibit={name}] figcaption")
    assert [row["net_gain"] for row in data_of(page, "repair")] == ["0.5"]
    page.select_option("[data-exhibit=repair] select", "2")
    assert [row["net_gain"] for row in data_of(page, "repair")] == ["-1"]
    assert page.url.endswith("?task_depth=2") and "pools" not in page.inner_text("#page")


def test_imported_events_are_sorted_linked_flagged_and_a_stated_subset(at):
    def labels():
        return page.locator(".event .generated").all_inner_texts()

    page = at("events")
    assert labels() == ["likely", "harm", "weak", "whole"]
    assert "Largest first, within each kind" in page.inner_text(".count")
    assert "holds 4 of 5 events" in page.inner_text("#page > .warning")
    assert page.locator(".event", has_text="An audit ruled this pivot out").count() == 1
    assert "ruled this pivot out" in page.locator(".event").first.inner_text()
    page.select_option("#filter-order", "falls")
    page.select_option("#filter-kind", "pivotal_token")
    assert labels() == ["harm", "weak", "likely"]
    page.get_by_role("link", name="Pivotal token weak").click()
    expect(page.locator(".event[aria-current] .generated")).to_have_text("weak")
    page.get_by_role("link", name="all of this question").first.click()
    expect(page.locator(".event .generated")).to_have_text(["weak", "whole"])


def test_a_runs_strongest_pivots_lead_to_their_traces(at):
    def first_pivot(run_id):
        dot = at(f"runs/{run_id}").locator("[data-exhibit=pivots] .mark-symbol path").first
        dot.click(force=True)
        return dot.page

    page = first_pivot("a1")
    expect(page.locator("h2.question")).to_have_text("Question 2?")
    expect(panel(page)).to_have_text("▼ −0.90")
    expect(first_pivot("d4").locator(".event[aria-current] .generated")).to_have_text("likely")
    expect(page.locator(".tooltip")).to_be_hidden()


def test_keys_step_through_findings_and_traces_except_while_typing(at):
    page = at("traces/a1/0003?run=a1")
    for key, shown in (("p", "▲ +0.75"), ("p", "▲ +0.75"), ("n", "▼ −0.53"), ("j", "▼ −0.40")):
        page.keyboard.press(key)
        expect(panel(page)).to_have_text(shown)
    page.get_by_role("button", name="previous trace").click()
    expect(panel(page)).to_have_text("▼ −0.53")
    page.press("#filter-search", "n")
    assert page.input_value("#filter-search") == "n" and page.url.count(SLIP) == 1


@pytest.mark.parametrize("width", [380, 1000])
def test_text_and_curve_share_a_screen_and_mark_each_other(at, resize, width):
    at("traces/a1/0003")
    page = resize(width)
    chart = page.locator("[data-exhibit=curve] .chart")
    text, curve = page.locator(".generated").bounding_box(), chart.bounding_box()
    assert 0 < curve["y"] + curve["height"] - text["y"] < 500
    page.hover("[data-at='6']")
    assert "is then 0.10 (0.05 to 0.15)" in page.inner_text(".reading")
    pivot = chart.locator(".role-mark.mark-symbol path").last.bounding_box()
    middle = pivot["x"] + pivot["width"] / 2
    assert chart.locator(".cursor").bounding_box()["x"] == pytest.approx(middle, abs=2)
    chart.locator(".role-mark.mark-symbol path").first.hover()
    assert page.get_attribute(".pointed", "data-at") == "3"


def test_a_long_thought_of_an_unfinished_run_is_easy_to_move_through(at):
    page = at("traces/b3")
    assert "Run b3 is failed, so its results are partial" in page.inner_text(".written")
    assert page.locator("[data-at]").count() == LONG
    assert page.locator("[data-exhibit=curve] svg *").count() < 1000
    page.wait_for_function(IN_SIGHT, arg=page.query_selector(f"[data-focus={LONG_SLIP}]"))
    page.keyboard.press("p")
    page.wait_for_function(IN_SIGHT, arg=page.query_selector("[data-focus=near]"))
    line = page.locator("[data-exhibit=curve] .mark-line path").first
    line.scroll_into_view_if_needed()
    box = line.bounding_box()
    middle = box["x"] + box["width"] / 2
    page.mouse.move(middle, box["y"] + 20)
    assert int(page.get_attribute(".pointed", "data-at")) == pytest.approx(LONG / 2, abs=60)
    assert page.locator(".pointed").evaluate(IN_SIGHT)
    assert settled(page).locator(".in-sight").bounding_box()["x"] == pytest.approx(middle, abs=5)


def test_a_verdict_says_which_criteria_failed(at):
    page = at("studies")
    assert page.inner_text("#reasons").split("\n")[0] == (
        "Against blind, reader failed 2 of 3 frozen criteria."
    )
    assert page.locator("#reasons li").all_inner_texts() == [
        "The gain in accuracy on dev_shift was 0.019996, and had to be at least 0.02.",
        "The rise in NLL on dev_shift could not be measured.",
    ]
    assert "no part of the rule\n\nnot_rule scores" in page.inner_text("#page")


def test_lenses_are_explained_rounded_and_filtered_in_chains_too(at):
    page = at("traces/a1/0003")
    chips = page.locator(".chains .step:first-child .chip")
    everything = ["lens cosine 0.30", "lens probability 0.01", "lens probability 0.61"]
    assert sorted(chips.all_inner_texts()) == everything
    cosines, probabilities = page.locator("[data-exhibit=metatokens]").all()
    assert re.search("Each column is a token.*cosine of the state", cosines.inner_text())
    assert "lens cosine" in cosines.locator("svg").text_content()
    probabilities.locator("svg text", has_text="minus").hover()
    said = page.inner_text(".tooltip")
    assert "lens probability\n0.6123\n" in said and "_" not in said
    page.fill("#least-readout_score", "0.5")
    assert sorted(chips.all_inner_texts()) == everything[::2]
    page.fill("#least-readout_cosine", "0.5")
    assert chips.all_inner_texts() == everything[2:] and "hide 2" in page.inner_text("#finding")


def test_sql_is_copied_and_sections_and_focus_outlast_a_redrawing(at, resize):
    page = at("looped/c6")
    figure = page.locator("[data-exhibit=margins]")
    figure.get_by_text("SQL", exact=True).click()
    figure.get_by_role("button", name="Copy").click()
    expect(figure.locator(".copy")).to_have_text("Copied")
    assert "run_id = 'c6'" in page.evaluate("navigator.clipboard.readText()")
    assert resize(700).locator("pre.sql:visible").count() == 1
    page.press("#picker", "ArrowUp")
    expect(page.locator("h2")).to_contain_text("Run c7")
    expect(page.locator("#picker")).to_be_focused()


def test_a_span_and_a_fork_open_on_their_own_scales(at):
    for address, text, fact in (("a1/0004", " he has 9", "success"), ("f2", " 9 - 8", "1")):
        page = at(f"traces/{address}")
        assert page.text_content(".generated .stretch") == text
        assert f"Δ P({fact})" in page.inner_text("#finding")
    assert "1 (its own)" in page.text_content(".written [data-exhibit=answers] svg")


def test_the_view_across_traces_splits_by_a_column_of_the_users(at):
    page = at("across/a1")
    assert "4 of 7 traces have a place" in page.text_content("[data-exhibit=places] svg")
    page.select_option("[data-exhibit=places] select", "topic")
    drawn = settled(page).text_content("[data-exhibit=places] svg")
    assert "sums: 3 of 4" in drawn and "words: 1 of 2" in drawn and "(no value): 0 of 1" in drawn
    bars = page.locator("[data-exhibit=places] .role-mark.mark-rect path")
    fills = bars.evaluate_all(
        "(all) => all.filter((b) => b.getBBox().width).map((b) => b.getAttribute('fill'))"
    )
    assert sorted(fills) == ["#2171b5"] * 2 + ["#d95f02"] * 6
