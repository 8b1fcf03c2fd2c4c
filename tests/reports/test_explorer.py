"""The explorer in a real browser."""

import contextlib
from pathlib import Path

import pytest

from tests.every_kind import command
from tests.reports import warehouses
from tests.reports.browser import opened, settled, visit
from tests.reports.warehouses import MARKUP, SCRIPT, SPELT_OUT

SHOWN = f"{SCRIPT}{SPELT_OUT}{MARKUP}'\\x00"


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    with (
        contextlib.chdir(tmp_path_factory.mktemp("hostile")),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.delenv("PTS_WAREHOUSE", raising=False)
        warehouses.store_hostile()
        return Path(command("report").strip())


def marks(page):
    found = settled(page).locator(".generated button").all()
    return [mark.get_attribute("data-focus") for mark in found]


def cells(page):
    """The words in the grids of metatokens."""
    return " ".join(settled(page).locator("[data-exhibit=metatokens] svg text").all_text_contents())


def test_selecting_a_pivot_shows_its_interval_rollouts_and_chain(browser, hostile):
    with opened(browser, hostile) as page:
        finding = page.locator("#finding")
        page.click("[data-focus=down]")
        assert "▼ −0.20" in finding.inner_text() and "not recorded" in finding.inner_text()
        settled(page).locator("[data-exhibit=curve] .mark-symbol path").first.click()
        assert page.get_attribute("[data-focus=up]", "aria-pressed") == "true"
        assert "[+0.31, +0.92]" in finding.inner_text()
        for side, right, shown in (("before", 1, 3), ("after", 4, 2)):
            assert f"{right} of 4 right" in page.inner_text(f"[data-side={side}] h4")
            texts = page.locator(f"[data-side={side}] .rollout").all_text_contents()
            assert [text.partition(side)[2] for text in texts] == [
                f" {n} {SHOWN}" for n in range(shown)
            ]
        steps = page.locator(".chains .token").all_text_contents()
        assert steps == [SCRIPT, SCRIPT, f"😀 So{SCRIPT}.\\n"]
        page.click("[data-focus=sentence]")
        page.reload()
        assert "Thought anchor" in finding.inner_text()
        colours = {page.get_attribute(f"[data-focus={name}]", "style") for name in ("up", "down")}
        assert len(colours) == 2


def test_each_filter_judges_only_its_own_scale(browser, hostile):
    with opened(browser, hostile) as page:
        everything = ["sentence", "up", "down"]
        assert marks(page) == everything
        page.fill("#least-pivotal_token", "0.2")  # which 0.6 - 0.4 reaches
        assert marks(page) == everything
        page.fill("#least-pivotal_token", "0.7")
        assert marks(page) == ["sentence", "up"]
        assert page.inner_text(".count") == "1 of 2 traces"
        page.fill("#least-thought_anchor", "0.31")
        assert marks(page) == ["up"] and "hide 2 findings" in page.inner_text(".written")
        assert "constru" in cells(page) and "\\x1b" in cells(page)
        page.fill("#least-readout_score", "0.5")
        assert "constru" not in cells(page) and "\\x1b" in cells(page) and marks(page) == ["up"]
        page.fill("#least-readout_cosine", "0.5")
        assert "\\x1b" not in cells(page) and "</script" in cells(page)
        visit(visit(page, "Runs"), "Traces")
        page.select_option("#filter-sign", "-1")
        assert marks(page) == ["down"]
        page.select_option("#filter-sign", "")
        page.select_option("#filter-category", "planning")
        assert marks(page) == ["up"]
        page.select_option("#filter-category", "")
        page.fill("#filter-search", "PLAIN wor")
        assert marks(page) == ["other"] and page.url.endswith("/trace_0002/other?search=PLAIN+wor")
        page.fill("#filter-search", "absent")
        assert "No trace passes" in page.inner_text(".trace")


def test_on_a_phone_a_finding_comes_into_sight_and_back_returns(browser, hostile):
    with opened(browser, hostile, width=360) as page:
        page.evaluate("() => document.querySelector('[data-focus=down]').click()")
        assert page.locator("#finding").bounding_box()["y"] < 600
        page.locator(".entry").last.click()
        assert marks(page) == ["other"]
        page.go_back()
        page.wait_for_selector("[data-focus=down][aria-pressed=true]")
        page.goto(page.url.replace("trace_0001", "trace_ffff"))
        page.wait_for_selector("text=ffff names no single trace in this report")


def test_an_address_takes_the_start_of_an_id_and_says_when_it_names_none(browser, hostile):
    def go(page, place):
        page.goto(f"{page.url.split('#')[0]}#{place}")
        page.reload()
        return settled(page).inner_text("#page")

    with opened(browser, hostile) as page:
        assert go(page, "runs/b").startswith("Run b2")
        assert "names no single" not in go(page, "traces/a/0002") and marks(page) == ["other"]
        assert "000 names no single trace" in go(page, "traces/a/000")
        assert "b2 names no single run with traces" in go(page, "traces/b2")
        assert "names no single" not in go(page, "looped/c")
        assert "a1 names no single looped run" in go(page, "looped/a1")


def test_an_address_that_fits_two_runs_says_so(browser):
    for number, run_id in enumerate(("a1", "a2")):
        trace = warehouses.trace(number, ("One", " more"), run_id=run_id)
        warehouses.store_run(run_id, [trace, warehouses.pivot(trace, 1, run_id, 0.25, 0.5)])
    with opened(browser, command("report").strip()) as page:
        page.goto(f"{page.url.split('#')[0]}#traces/a")
        page.wait_for_selector("text=a names no single run with traces")


def test_markup_stays_text_on_every_page(browser, hostile):
    def check(page):
        for _ in range(2):  # one disclosure may hold another
            page.evaluate("() => document.querySelectorAll('details').forEach(d => d.open = true)")
            settled(settled(page))
        assert SHOWN in page.text_content("main")
        assert page.locator("img, main script").count() == 0

    with opened(browser, hostile) as page:
        check(page)
        assert f"{SCRIPT}▲.\n{SPELT_OUT}▼{MARKUP} end." in page.text_content(".generated")
        page.locator("[data-exhibit=metatokens] svg text", has_text="</script").hover()
        assert SCRIPT in page.inner_text(".tooltip")
        check(visit(page, "Imported events"))
        assert page.locator(".event .badge").all_inner_texts() == ["failed"] * 3
        assert page.locator("[data-exhibit=window] svg").count() == 1
        check(visit(page, "Looped"))
        assert "18446744073709551615" in page.inner_text(".manifest")
        for run_id in ("a1", "b2"):
            visit(page, "Runs").get_by_role("link", name=run_id).click()
            page.wait_for_selector(f"h2:has-text('Run {run_id}')")
            check(page)
        assert "Run b2 is failed, so its results are partial" in page.inner_text("main")


def test_every_kind_of_run_draws_and_fits_a_phone(browser, cli):
    warehouses.copy_every_kind()
    assert cli("report").code == 0
    data, drawn = warehouses.data_of(), set()
    addresses = [f"runs/{run['run_id']}" for run in data["runs"]]
    addresses += ["traces/{run_id}/{trace_id}".format_map(p["trace"]) for p in data["traces"]]
    with opened(browser, "report.html", width=360) as page:
        for address in (*addresses, "runs", "events", "looped"):
            go = "(to) => new Promise((done) => { onhashchange = done; location.hash = to; })"
            page.evaluate(go, address)
            assert settled(page).evaluate("() => document.documentElement.scrollWidth") <= 360
            figures = page.locator("figure:has(.chart svg)")
            drawn |= set(figures.evaluate_all("(all) => all.map((f) => f.dataset.exhibit)"))
            assert figures.locator("summary:text-is('SQL')").count() == figures.count()
    assert drawn == {
        *("curve", "metatokens", "pivots", "anchors", "categories", "places"),
        *("heatmap", "steps", "repair", "survival", "margins"),
    }


def test_an_empty_warehouse_says_so(browser, cli):
    Path("warehouse").mkdir()
    assert cli("report").code == 0
    with opened(browser, "report.html") as page:
        assert "There is no run yet" in page.inner_text("main")


@pytest.mark.slow
def test_a_span_and_a_fork_are_shaded_and_open_on_their_own_scales(browser, every_run):
    run_ids = every_run()
    for name, words in (("spans", "Δ P(success)"), ("forks", "Δ P(7)")):
        with opened(browser, command("report", run_ids[name]).strip()) as page:
            assert "Downcb" in page.inner_text(".generated .stretch")
            assert words in page.inner_text("#finding")
            assert "7 (its own)" in page.text_content("[data-exhibit=answers] svg")
