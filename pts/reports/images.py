"""Draws figures as PNG, SVG or PDF, from the specs that the explorer uses."""

import json
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import vl_convert

from pts.errors import PtsError, brief
from pts.reports.contents import Contents, study_of
from pts.reports.exhibits import CHARTS, Exhibit
from pts.reports.specs import CONFIG
from pts.store.files import replace_file
from pts.text import printable, shorten

VEGA_LITE = "6.4"
_DRAW: dict[str, Callable[..., bytes]] = {
    "png": partial(vl_convert.vegalite_to_png, scale=1, ppi=200),
    "svg": lambda *spec, **options: vl_convert.vegalite_to_svg(*spec, **options).encode(),
    "pdf": vl_convert.vegalite_to_pdf,
}
_LONGEST_LABEL = 200
_IDS = ("run_id", "study_id", "trace_id")


def choose_figures(
    contents: Contents, name: str | None, most: int, traces: Sequence[str]
) -> list[Exhibit]:
    """Return the figures of these traces, or else of the runs and their `most` strongest."""
    pages: list[Any] = contents.traces(most, traces).items
    if not traces and (read := contents.traces_read(most)):
        pages = contents.traces(most, read).items
    if not traces:
        pages += contents.run_pages([run for run in contents.runs if not study_of(run)])
        pages += contents.studies(most).items + contents.loose_events(most).items
    found = {e.sql: e for page in pages for e in page.exhibits if e.chart}.values()
    figures = [figure for figure in found if name in (None, figure.name)]
    figures += [variant for figure in figures if name for variant in figure.variants]
    if not found:
        raise PtsError("this run has no figure; `pts show` prints its tables")
    if not figures:
        names = ", ".join(dict.fromkeys(figure.name for figure in found))
        raise PtsError(f"this run has no figure {brief(name)}; it has {names}")
    return figures


def subject_of(exhibit: Exhibit, statuses: Mapping[str, str]) -> str:
    """Say what an exhibit is of, and whether that run is unfinished."""
    parts = []
    for column, value in exhibit.key.items():
        if column == "run_id":
            status = statuses.get(value, "complete")
            flag = "" if status == "complete" else f" ({status.upper()}, so partial)"
            parts.append(f"run {value[:12]}{flag}")
        elif column in ("trace_id", "study_id"):
            parts.append(f"{column[:-3]} {value.removeprefix('trace_')[:12]}")
        elif value is not None and column == exhibit.choice:
            parts.append(f"{column.replace('_', ' ')} {shorten(printable(str(value)), 60)}")
        elif value is not None:
            parts.append(shorten(printable(value), 60))
    return " · ".join(parts)


def file_stems(figures: Sequence[Exhibit]) -> list[str]:
    """Name each figure's file by its kind and ids and, where those repeat, its other keys."""

    def slug(figure: Exhibit, columns: Iterable[str], width: int) -> str:
        values = (str(v) for column in columns if (v := figure.key.get(column)) is not None)
        words = (re.sub("[^0-9a-z]+", "_", v.lower().rpartition("/")[2]) for v in values)
        return "".join(f"-{word.removeprefix('trace_')[:width]}" for word in words if word)

    short = [figure.name + slug(figure, _IDS, 8) for figure in figures]
    repeats, seen, stems = Counter(short), Counter[str](), []
    for figure, stem in zip(figures, short, strict=True):
        if repeats[stem] > 1:
            stem += slug(figure, [column for column in figure.key if column not in _IDS], 40)
        seen[stem] += 1
        stems.append(stem if seen[stem] == 1 else f"{stem}.{seen[stem]}")
    return stems


def save_figure(figure: Exhibit, subject: str, path: Path) -> None:
    with replace_file(path) as file:
        file.write(drawn(figure, subject, path.suffix[1:].lower()))


def drawn(figure: Exhibit, subject: str, form: str) -> bytes:
    assert figure.chart is not None
    rows = [
        {
            k: printable(shorten(v, _LONGEST_LABEL)) if isinstance(v, str) else v
            for k, v in r.items()
        }
        for r in figure.rows
    ]
    lines = [line for text in (subject, figure.caption) for line in textwrap.wrap(text, 105)]
    named = json.dumps(CHARTS[figure.chart]).replace("P(success)", f"P({figure.outcome})")
    spec = json.loads(named) | {
        "config": CONFIG,
        "data": {"values": rows},
        "title": {"text": figure.title, "subtitle": lines},
    }
    return _DRAW[form](spec, vl_version=VEGA_LITE, allowed_base_urls=[])
