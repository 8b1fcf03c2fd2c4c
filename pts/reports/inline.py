"""Static HTML for notebooks. It has no script or style sheet, so any front end shows it.

Every string goes through `_tag`, which escapes all but what `_tag` itself made.
"""

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from itertools import groupby

from pts.reports.colours import colour_at
from pts.reports.contents import Contents, Finding, TracePage
from pts.reports.exhibits import Exhibit
from pts.reports.headlines import headline_of_finding
from pts.reports.images import drawn, subject_of
from pts.reports.queries import Row
from pts.schema.events import MEASURED
from pts.text import cell_text, count_of, printable

_TRACES, _EVENTS, _ROWS = 3, 5, 10
_KEPT_TOKENS = 60
"""At each end of a long stretch with no finding. The rest of it is folded away."""

# The colours are for a white page, whatever the notebook's theme.
_CARD = (
    "margin:6px 0;padding:10px 14px;background-color:#fff;color:#1f2937;"
    "border:1px solid #e2e5ea;border-radius:8px;overflow-wrap:anywhere"
)
_TEXT = "margin:8px 0;font-family:monospace;line-height:1.9;white-space:pre-wrap"
_FAINT = "margin:4px 0;color:#566070;font-size:90%"
_LINE = "margin:4px 0"


class _Html(str):
    """Text that is already markup."""


def _tag(name: str, *children: str | None, **attributes: str) -> _Html:
    def text(value: str) -> str:
        # A notebook would typeset what lies between two dollar signs of one text node.
        return escape(printable(value, keep_lines=True)).replace("$", "<span>$</span>")

    opening = "".join(f' {key}="{escape(value)}"' for key, value in attributes.items())
    inside = "".join(c if isinstance(c, _Html) else text(c) for c in children if c)
    return _Html(f"<{name}{opening}>" + ("" if name == "img" else f"{inside}</{name}>"))


def _card(*children: str | None) -> _Html:
    return _tag("div", *children, style=_CARD, **{"class": "tex2jax_ignore mathjax_ignore"})


def run_html(contents: Contents, estimate: Mapping[str, float] | None) -> str:
    (run,) = contents.chosen
    run_id, status = run["run_id"], run["status"]
    partial = "" if status in ("complete", "retracted") else ", so its results are partial"
    counts = [f"{kind}: {n:,}" for kind, n in contents.counts[run_id].items()]
    about = " · ".join(filter(None, [run["kind"], run["model_id"], run["dataset_id"], *counts]))
    parts = [_tag("b", f"Run {run_id[:12]} is {status}{partial}."), _tag("p", about, style=_FAINT)]
    if estimate:
        cost = "The whole run would take about {tokens:,} tokens and {seconds:,.0f} seconds."
        parts.append(_tag("p", cost.format_map(estimate), style=_LINE))
    if (traces := contents.traces(_TRACES)).items:
        shown = f"{len(traces.items)} of {count_of(traces.total, 'trace')}, lost answers first."
        return _card(*parts, _tag("p", shown, style=_FAINT), *map(trace_html, traces.items))
    loose = contents.loose_events(_EVENTS).items
    if events := [found.event for found in loose if found.event["event_type"] in MEASURED]:
        columns = (
            "event_type",
            "query",
            "label",
            "prob_before",
            "prob_after",
            "prob_delta",
            "answer_delta",
        )
        parts.append(_tag("p", f"The {_EVENTS} strongest of each kind, at most.", style=_FAINT))
        return _card(*parts, _table(events, (*columns, "is_ruled_out")))
    return _card(*parts, *map(_exhibit, contents.run_pages([run])[0].exhibits))


def trace_html(page: TracePage) -> _Html:
    trace = page.trace
    findings = [
        _tag("li", headline_of_finding(found.event, trace["outcome"])) for found in page.findings
    ]
    return _card(
        _tag("p", _tag("b", trace["headline"]), style=_LINE),
        _tag("p", f"{page.summary}.", style=_FAINT),
        _tag("p", trace["query"], style=f"{_LINE};white-space:pre-wrap"),
        _marked_text(page, page.findings),
        _curve(page),
        _tag("ol", *findings, style=_FAINT) if findings else None,
    )


def finding_html(page: TracePage, finding: Finding) -> _Html:
    event, outcome = finding.event, page.trace["outcome"]
    return _card(
        _tag("p", _tag("b", headline_of_finding(event, outcome)), style=_LINE),
        _tag("p", f"{page.summary}.", style=_FAINT),
        _marked_text(page, [finding]),
        _curve(page),
        *(_side(side, event["answer"] or outcome) for side in finding.sides),
    )


def _curve(page: TracePage) -> _Html | None:
    followed = "answers" if page.trace["follows"] == "answer" else "curve"
    return next((_exhibit(e) for e in page.exhibits if e.name == followed), None)


def _side(side: Row, name: str | None) -> _Html:
    hit, miss = (f"with {name}", f"without {name}") if name else ("right", "wrong")
    title = f"From {side['side']} it, {side['successes']} of {side['rollouts']} rollouts are {hit}"
    examples = (
        _tag(
            "p", _tag("b", f"{hit if e['success'] else miss}: "), f"…{e['text'] or ''}", style=_TEXT
        )
        for e in side["examples"]
    )
    return _tag("details", _tag("summary", title), *examples)


def _marked_text(page: TracePage, findings: Sequence[Finding]) -> _Html:
    """Pivots are filled, anchors underlined, and spans and forks shaded."""
    covering: list[list[Row]] = [[] for _ in page.tokens]
    start = page.trace["prompt_length"]
    for event in sorted((f.event for f in findings), key=_inner_first):
        for at in range(event["token_start"], event["token_end"]):
            covering[at - start].append(event)
    parts: list[str] = []
    for events, run in groupby(zip(page.tokens, covering, strict=True), key=lambda pair: pair[1]):
        pieces = list(_folded([token for token, _ in run]))
        for event in events:
            pieces = [_mark(event, pieces)]
        parts += pieces
    return _tag("div", *parts, style=_TEXT)


def _inner_first(event: Row) -> tuple[bool, int]:
    return event["event_type"] != "pivotal_token", event["token_end"] - event["token_start"]


def _mark(event: Row, pieces: Sequence[str]) -> _Html:
    kind = event["event_type"]
    colour = colour_at(kind, event["shade"])
    if kind == "thought_anchor":
        return _tag("u", *pieces, style=f"text-decoration:none;border-bottom:3px solid {colour}")
    style = f"background-color:{colour};color:#111;padding:1px 0"
    if kind != "pivotal_token":
        return _tag("mark", *pieces, style=style)
    (text,) = pieces
    arrow = _tag("sup", "▲" if event["shade"] > 0 else "▼")
    pivot = _tag("mark", _tag("b", text.replace("\n", "↵") or "�"), arrow, style=style)
    return _tag("span", pivot, "\n" * text.count("\n"))


def _folded(tokens: Sequence[str]) -> Iterator[str]:
    middle = tokens[_KEPT_TOKENS:-_KEPT_TOKENS]
    if len(middle) < 2 * _KEPT_TOKENS:
        yield "".join(tokens)
        return
    yield "".join(tokens[:_KEPT_TOKENS])
    yield _tag("details", _tag("summary", f"{len(middle):,} more tokens"), "".join(middle))
    yield "".join(tokens[-_KEPT_TOKENS:])


def _exhibit(exhibit: Exhibit) -> _Html:
    if not exhibit.chart:
        shown = exhibit.cut_short(_ROWS)
        caption = _tag("p", shown.caption, style=_FAINT)
        return _tag("div", _tag("b", shown.title), _table(shown.rows, shown.columns), caption)
    image = base64.b64encode(drawn(exhibit, subject_of(exhibit, {}), "svg")).decode()
    source = f"data:image/svg+xml;base64,{image}"
    return _tag("div", _tag("img", src=source, alt=exhibit.title, style="max-width:100%"))


def _table(rows: Sequence[Row], columns: Iterable[str]) -> _Html:
    used = [name for name in columns if any(row.get(name) is not None for row in rows)]

    def line(cell: str, texts: Iterable[str]) -> _Html:
        style = "padding:2px 8px;background-color:#fff;color:#1f2937;text-align:left"
        return _tag("tr", *(_tag(cell, text, style=style) for text in texts))

    body = [line("td", ("" if r[n] is None else cell_text(r[n]) for n in used)) for r in rows]
    table = _tag("table", line("th", used), *body)
    return _tag("div", table, style="overflow-x:auto;overflow-wrap:normal")
