"""What `pts show` prints. Text goes to rich only as `Text`, which it never reads as markup."""

from bisect import bisect_right
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from pts.cli.experiment_report import print_experiments
from pts.cli.formats import Format, print_rows
from pts.cli.inside_report import PRINTERS
from pts.cli.latent_report import print_interventions
from pts.cli.loop_report import print_loop_report
from pts.cli.run_report import of_answer, remarks_on
from pts.cli.terminal import note
from pts.reports.colours import colour_at
from pts.reports.contents import Contents, Finding, TracePage, study_of
from pts.reports.exhibits import Exhibit
from pts.reports.headlines import scale_of
from pts.reports.queries import Row
from pts.text import printable, shorten

_BARS = "▁▂▃▄▅▆▇█"
_MOST_ROWS = 40
_NOUNS = {
    "pivotal_token": "token",
    "thought_anchor": "sentence",
    "decisive_span": "span",
    "answer_fork": "fork",
}
_BRACKETS = {"pivotal_token": "«»", "thought_anchor": "⟦⟧"}
_STRETCH = "⟨⟩"


def print_run(contents: Contents, most: int, prefixes: Sequence[str]) -> None:
    console, (run,) = Console(soft_wrap=True, highlight=False), contents.chosen
    run_id, kind = run["run_id"], run["kind"]
    if kind in ("enrich", "link") and run["source_run_id"]:
        note(f"Run {run_id[:12]} is {run['status']}. It adds metatokens or links to what follows.")
    if kind == "intervene" and run["status"] == "complete":
        print_interventions(contents.warehouse, run_id)
    elif kind == "what_if" and run["status"] == "complete":
        print_experiments(contents.warehouse, [run_id])
    elif kind in PRINTERS and run["status"] == "complete":
        PRINTERS[kind](contents.warehouse, run_id)
    elif kind in ("intervene", "audit", "what_if", *PRINTERS):
        _print_tables(contents, run)
    elif (traces := contents.traces(most, prefixes)).items:
        for page in traces.items:
            console.print(*_trace(page, min(console.width, 100)), sep="\n", end="\n\n")
        note(f"{len(traces.items):,} of {traces.total:,} traces; --top and --trace show others.")
    elif (events := contents.loose_events(most)).items:
        for finding in events.items:
            console.print(*_event(finding), sep="\n", end="\n\n")
        note(f"{len(events.items):,} of {events.total:,} events; --top shows more of each kind.")
    elif "readout" in contents.counts[run_id] and not study_of(run):
        print_loop_report(contents.warehouse, run_id)
    else:
        _print_tables(contents, run)


def _trace(page: TracePage, width: int) -> list[Text]:
    trace = page.trace
    lines = [
        Text(trace["headline"], "bold"),
        Text(f"trace {trace['trace_id'].removeprefix('trace_')[:12]}. {page.summary}.", "dim"),
        Text(_lines(trace["query"]), "bold"),
        _marked_text(page),
    ]
    for exhibit in page.exhibits:
        if exhibit.name == "curve":
            lines += _curves(exhibit, width)
        elif exhibit.name == "answers" and trace["follows"] == "answer":
            lines += _answer_curves(exhibit, width)
    for number, finding in enumerate(page.findings, start=1):
        lines += _effect(finding, f"[{number}] ")
        if finding is page.deciding:
            is_lost = trace["is_lost"] and not trace["outcome"]
            lines.append(
                Text(f"    this is where it was {'lost' if is_lost else 'decided'}", "bold")
            )
    return lines


def _marked_text(page: TracePage) -> Text:
    """«Pivots», ⟦anchors⟧ and ⟨stretches⟩ are marked without colour too, and numbered."""
    pieces = [Text(_lines(token)) for token in page.tokens]
    numbered = [(n, found.event) for n, found in enumerate(page.findings, start=1)]
    for number, event in sorted(
        numbered, key=lambda pair: list(_NOUNS).index(pair[1]["event_type"])
    ):
        start, end = (event[k] - page.trace["prompt_length"] for k in ("token_start", "token_end"))
        if event["event_type"] == "pivotal_token":
            pieces[start] = _marked(event, page.tokens[start]) + Text(f"[{number}]", "dim")
            pieces[start].append("\n" * page.tokens[start].count("\n"))
            continue
        last = max((i for i in range(start, end) if page.tokens[i].strip()), default=end - 1)
        for piece in pieces[start : last + 1]:
            piece.stylize("underline")
        breaks = len(pieces[last]) - len(pieces[last].plain.rstrip("\n"))
        pieces[last].plain = pieces[last].plain.rstrip("\n")
        opening, closing = _brackets(event)
        pieces[last] += Text.assemble(
            (closing, _style(event)), (f"[{number}]", "dim"), "\n" * breaks
        )
        pieces[start] = Text.assemble((opening, _style(event)), pieces[start])
    text = Text().join(pieces)
    text.rstrip()
    return text


def _event(finding: Finding) -> list[Text]:
    event = finding.event
    context = _lines(shorten(event["context"] or "", 240, keep_end=True))
    lines = [
        Text(
            printable(f"{event['event_id']}. Run {event['run_id'][:12]} is {event['run_status']}."),
            "dim",
        ),
        Text(_lines(event["query"] or ""), "bold"),
    ]
    if event["is_ruled_out"]:
        lines.append(Text("An audit ruled this pivot out."))
    if event["event_type"] in _NOUNS:
        return [*lines, Text(context) + _marked(event, event["label"]), *_effect(finding, "")]
    return [*lines, Text(f"{context} ⇢ {_readout(event, event['label'])}")]


def _effect(finding: Finding, number: str) -> list[Text]:
    event = finding.event

    def figure(name: str, form: str) -> str:
        return "?" if event[name] is None else format(event[name], form)

    scale, of = scale_of(event), of_answer(event)
    interval = f" [{figure('delta_low', '+.2f')}, {figure('delta_high', '+.2f')}]"
    lines = [
        Text.assemble(
            (number, "dim"),
            (figure(f"{scale}_delta", "+.2f"), _style(event)),
            "" if event["delta_low"] is None else interval,
            f"  {figure(f'{scale}_before', '.2f')} → {figure(f'{scale}_after', '.2f')}{of}",
            f"  {_NOUNS[event['event_type']]} «{shorten(printable(event['label']), 60)}»",
            (remarks_on(event), "dim"),
        )
    ]
    if event["rests_on_forcing"]:
        lines.append(Text("    set aside: it may only show that answers were cut off and forced"))
    if event["is_contradicted"]:
        way = "raise the chance" if event["shade"] > 0 else "lower the chance"
        lines.append(Text(f"    confirmed to {way}, which this estimate contradicts"))
    for chain in finding.chains[:1]:
        if chain["latent_label"] is not None:
            lines.append(Text(f"    linked from {_readout(chain, chain['latent_label'])}", "dim"))
    return lines


def _readout(row: Row, label: str) -> str:
    sizes = {"lens probability": row["readout_score"], "cosine": row["readout_cosine"]}
    size = "".join(f", {name} {value:.2f}" for name, value in sizes.items() if value is not None)
    return printable(f"«{label}» ({row['readout_method']}, layer {row['layer']}{size})")


def _marked(event: Row, label: str) -> Text:
    opening, closing = _brackets(event)
    return Text.assemble((f"{opening}{printable(label)}{closing}", _style(event)))


def _brackets(event: Row) -> tuple[str, ...]:
    return tuple(_BRACKETS.get(event["event_type"], _STRETCH))


def _style(event: Row) -> str:
    fill = colour_at(event["event_type"], event["shade"] or 0)
    is_dark = event["event_type"] == "thought_anchor" and abs(event["shade"] or 0) > 0.35
    return f"{'#ffffff' if is_dark else '#000000'} on {fill}"


def _curves(curve: Exhibit, width: int) -> list[Text]:
    """A forced answer stands from its stop to the next, so that it never shows a change early."""
    fitted, title = [row for row in curve.rows if not row["event_type"]], f"P({curve.outcome})"
    lines = [_sparkline(title, _at_each_token(fitted, fitted), width)]
    if forced := [row for row in curve.rows if row["event_type"] == "forced_answer"]:
        probs = _at_each_token(forced, fitted)
        lines.append(_sparkline("if stopped".ljust(len(title)), probs, width))
    return lines


def _at_each_token(points: Sequence[Row], along: Sequence[Row]) -> list[float | None]:
    """Each point stands until the next, from the first position of `along` to its last."""
    places, probs = [row["position"] for row in points], [None, *(row["prob"] for row in points)]
    tokens = range(along[0]["position"], along[-1]["position"] + 1)
    return [probs[bisect_right(places, at)] for at in tokens]


def _answer_curves(answers: Exhibit, width: int) -> list[Text]:
    curves: dict[str | None, list[Row]] = {}
    for row in sorted(answers.rows, key=lambda row: (not row["is_own"], row["answer"] is None)):
        if not row["event_type"]:
            curves.setdefault(row["answer"], []).append(row)
    titles = [f"P({shorten(printable(name), 16)})" if name else "others" for name in curves]
    return [
        _sparkline(title.ljust(max(map(len, titles))), _at_each_token(curve, curve), width)
        for title, curve in zip(titles, curves.values(), strict=True)
    ]


def _sparkline(title: str, points: Sequence[float | None], width: int) -> Text:
    """One bar for each token, or for evenly spaced ones where there is no room."""
    count = min(len(points), max(10, width - 14 - len(title)))
    probs = [points[i * (len(points) - 1) // max(1, count - 1)] for i in range(count)]
    top = len(_BARS) - 1
    bars = "".join(" " if p is None else _BARS[min(int(p * len(_BARS)), top)] for p in probs)
    first, last = ("    " if p is None else f"{p:.2f}" for p in (probs[0], probs[-1]))
    return Text.assemble((f"{title} {first} ", "dim"), bars, (f" {last}", "dim"))


def _print_tables(contents: Contents, run: Row) -> None:
    print(printable(f"Run {run['run_id'][:12]}, of kind {run['kind']}, is {run['status']}."))
    for table in contents.run_pages([run])[0].exhibits:
        rows, total = table.rows[:_MOST_ROWS], len(table.rows)
        used = [name for name in table.columns if any(row[name] is not None for row in rows)]
        subset = f", the first {len(rows)} of {total:,}" if len(rows) < total else ""
        print(f"\n{table.title}{subset}:")
        print_rows(used, ([row[name] for name in used] for row in rows), Format.TABLE)


def _lines(text: str) -> str:
    return printable(text, keep_lines=True)
