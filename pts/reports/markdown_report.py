"""Writes a report as Markdown, with its figures as PNG files in a folder beside it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pts.reports.contents import Contents, Finding, RunPage, Subset, TracePage, study_of
from pts.reports.exhibits import Exhibit
from pts.reports.images import file_stems, save_figure, subject_of
from pts.reports.queries import Row
from pts.store.files import replace_file
from pts.text import cell_text, fenced, printable, shorten
from pts.version import VERSION

MOST_RUNS, MOST_RUN_PAGES, MOST_TRACES, MOST_EVENTS, MOST_STUDIES = 200, 20, 5, 20, 5
_MOST_FIGURES = 100
_MOST_ROWS = 40
# An underscore inside a word is no markup. The last two stop a bare address becoming a link.
_MARKUP = re.compile(r"[\\`*\[\]<>&|~$#{}@^]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)(?!\d)|(?<=www)\.")
_EFFECT = (
    "event_type",
    "label",
    "direction",
    "prob_before",
    "prob_after",
    "prob_delta",
    *("answer", "answer_before", "answer_after", "answer_delta"),
    "delta_low",
)
_OF_AN_EVENT = (*_EFFECT, "delta_high", "n_before", "n_after", "readout_score", "readout_cosine")

Block = str | Exhibit


def write_markdown(contents: Contents, path: Path, traces: Sequence[str] = ()) -> list[str]:
    """Return a statement of each subset that was taken."""
    subsets: list[str] = []
    blocks = list(_blocks(contents, traces, subsets))
    figures = [block for block in blocks if isinstance(block, Exhibit) and block.chart]
    folder, stems = path.with_name(f"{path.stem}_figures"), file_stems(figures[:_MOST_FIGURES])
    if len(stems) < len(figures):
        subsets.append(f"Only the first {len(stems)} of {len(figures):,} figures are drawn.")
    files = (folder / f"{stem}.png" for stem in stems)
    parts = [f"# pts report on {_text(contents.warehouse.path.name)}", f"Written by pts {VERSION}."]
    parts += subsets
    for block in blocks:
        if isinstance(block, str):
            parts.append(block)
            continue
        subject = subject_of(block, contents.statuses)
        parts.append(f"### {block.title}")
        if block.chart and (file := next(files, None)):
            save_figure(block, subject, file)
            parts.append(f"![{block.title}]({quote(f'{folder.name}/{file.name}')})")
        elif not block.chart:
            shown = block.cut_short(_MOST_ROWS)
            parts += [_table(shown.rows, shown.columns), _text(shown.caption)]
        if block.sql:
            query = fenced(printable(block.sql, keep_lines=True), "sql")
            parts.append(f"<details><summary>SQL</summary>\n\n{query}\n\n</details>")
    with replace_file(path) as written:
        written.write(("\n\n".join(filter(None, parts)) + "\n").encode())
    return subsets


def _blocks(contents: Contents, prefixes: Sequence[str], subsets: list[str]) -> Iterator[Block]:
    def stated(subset: Subset[Any], what: str) -> list[Any]:
        if len(subset.items) < subset.total:
            subsets.append(f"This report holds {len(subset.items):,} of {subset.total:,} {what}.")
        return subset.items

    latest = contents.runs[::-1]
    # A study's finished fits are in its own section.
    plain = [run for run in latest if not study_of(run) or run["status"] != "complete"]
    listed = stated(Subset(plain[:MOST_RUNS], len(plain)), "runs, the latest first")
    yield "## Runs"
    short = [run | {"run_id": run["run_id"][:12]} for run in listed]
    yield _table(short, ("run_id", "status", "kind", "model_id", "dataset_id", "started_at"))
    for page in contents.run_pages(stated(Subset(plain[:MOST_RUN_PAGES], len(plain)), "run pages")):
        yield from _run(page)
    traces = contents.traces(MOST_TRACES, prefixes)
    for trace in stated(traces, "traces: each run's lost answers, then its largest effects"):
        yield from _trace(trace)
    events = stated(contents.loose_events(MOST_EVENTS), "events without a trace: the strongest")
    if events:
        yield "## Events without a trace"
        yield _events(events)
    for study in stated(contents.studies(MOST_STUDIES), "studies, the latest first"):
        yield f"## Study {study.study_id[:12]}, {_text(study.name)}: {study.verdict}"
        yield from map(_text, study.reasons)
        yield from (f"**Warning:** {_text(warning)}." for warning in study.warnings)
        yield from study.exhibits


def _run(page: RunPage) -> Iterator[Block]:
    run = page.run
    yield f"## Run {_text(run['run_id'][:12])}: {run['kind']}, {run['status']}"
    facts = {k: v for k, v in run.items() if k not in ("settings", "packages", "run_number")}
    lines = [
        f"{name}: {value}"
        for name, value in (facts | page.counts).items()
        if value not in (None, [])
    ]
    yield fenced("\n".join(map(printable, lines)))
    yield from page.exhibits


def _trace(page: TracePage) -> Iterator[Block]:
    trace = page.trace
    yield f"## Trace {trace['trace_id'].removeprefix('trace_')[:12]}"
    yield _text(trace["headline"])
    yield _text(page.summary) + "."
    for text in (trace["query"], "".join(page.tokens)):
        yield fenced(printable(text, keep_lines=True))
    rows = [_with_direction(found.event, trace["outcome"]) for found in page.findings]
    yield _table(rows, ("token_start", *_OF_AN_EVENT))
    yield from page.exhibits


def _events(findings: Iterable[Finding]) -> str:
    rows = [
        _with_direction(event)
        | {
            "run_id": event["run_id"][:12],
            "context": shorten(event["context"] or "", 60, keep_end=True),
        }
        for event in (found.event for found in findings)
    ]
    return _table(rows, ("run_id", "run_status", "query", "context", *_OF_AN_EVENT, "is_ruled_out"))


def _with_direction(event: Row, outcome: str | None = None) -> Row:
    if not event["shade"]:
        return event
    way = (("lowers", "raises") if outcome or event["answer"] else ("hurts", "helps"))[
        event["shade"] > 0
    ]
    way += ", contradicted" * event["is_contradicted"]
    return event | {"direction": way + ", rests on forcing" * bool(event["rests_on_forcing"])}


def _table(rows: Sequence[Row], columns: Sequence[str]) -> str:
    used = [name for name in columns if any(row.get(name) is not None for row in rows)]
    cells = [["" if r.get(n) is None else _text(cell_text(r[n])) for n in used] for r in rows]
    lines = [used, ["---"] * len(used), *cells] if used else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(text: str) -> str:
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", printable(text))
